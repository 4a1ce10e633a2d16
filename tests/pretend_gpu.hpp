#pragma once

#include <functional>
#include <memory>

#include "jit/device.hpp"

namespace nereid::test {

/// Makes a runtime whose options say `interpret` take the interpreter for a GPU named "Pretend
/// GPU", which captures graphs and gives each launch of a kernel the microseconds that `cost` says.
void pretend_gpu(Runtime& runtime, std::function<double(const jit::KernelSpec&)> cost);

}  // namespace nereid::test
