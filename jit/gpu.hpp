#pragma once

#include <cstdint>
#include <memory>

#include "jit/device.hpp"

namespace nereid::jit {

/// Tells the contexts of a process apart, even where one reuses the handle of a destroyed one.
[[nodiscard]] std::uint64_t context_id(Stream stream);

/// The context in which work on this stream runs.
[[nodiscard]] std::shared_ptr<Device> open_gpu(Stream stream, const RuntimeOptions& options);

/// The CUDA version of the driver, as 13000 for 13.0, or 0 if no GPU can be used.
[[nodiscard]] int driver_version();

}  // namespace nereid::jit
