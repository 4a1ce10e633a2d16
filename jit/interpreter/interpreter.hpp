#pragma once

#include <memory>

#include "jit/device.hpp"

namespace nereid::jit {

/// A GPU on the CPU. It takes host pointers, and each launch has ended when it returns.
[[nodiscard]] std::shared_ptr<Device> open_interpreter(const RuntimeOptions& options);

}  // namespace nereid::jit
