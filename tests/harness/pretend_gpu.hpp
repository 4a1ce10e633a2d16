#pragma once

#include <functional>
#include <memory>

#include "jit/device.hpp"

namespace nereid::test {

/// Makes a runtime whose options say `interpret` take the interpreter for a GPU named "Pretend
/// GPU", which captures graphs and gives each launch of a kernel the microseconds that `cost` says.
/// If there is a `launches`, it is asked before each launch whether to run the kernel.
void pretend_gpu(Runtime& runtime, std::function<double(const jit::KernelSpec&)> cost,
                 std::function<bool(const jit::KernelSpec&)> launches = {});

}  // namespace nereid::test
