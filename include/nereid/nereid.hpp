// The whole C++ API.
#pragma once

#include "nereid/append.hpp"
#include "nereid/buffer.hpp"
#include "nereid/config.hpp"
#include "nereid/error.hpp"
#include "nereid/flash.hpp"
#include "nereid/jit_kernel.hpp"
#include "nereid/linear.hpp"
#include "nereid/merge.hpp"
#include "nereid/page_pool.hpp"
#include "nereid/paged.hpp"
#include "nereid/rope.hpp"
#include "nereid/runtime.hpp"
#include "nereid/scoring.hpp"
#include "nereid/step.hpp"
#include "nereid/tensor.hpp"
#include "nereid/triton_kernel.hpp"
