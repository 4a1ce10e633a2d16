// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernel_templates/trial/workload.hpp"
#include "nereid/rope.hpp"

namespace nereid::cli {

/// One GPU's share of a model.
struct ModelShape {
  Workload attention;                 ///< With no operation, window or sequences.
  std::vector<std::int64_t> windows;  ///< On the left, one for each kind of layer. -1 is none.
  std::optional<RopeShape> rotary;
  std::int64_t max_length = 0;
};

[[nodiscard]] ModelShape read_model(const std::string& path, int tensor_parallel);

}  // namespace nereid::cli
