#pragma once

#include "nereid/jit_kernel.hpp"
#include "nereid/paged.hpp"

namespace nereid {

/// Each block copies one page of one layer.
[[nodiscard]] const JitKernel& page_copy_kernel();
[[nodiscard]] Key page_copy_key(const PagedShape& shape);

}  // namespace nereid
