// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nereid/rope.hpp"
#include "operations/trials/workload.hpp"

namespace nereid::cli {

struct LayerShape {
  Workload attention;  ///< With no operation or sequences.
  /// Of the same layer when it decodes over its compressed cache, as DeepSeek's do.
  std::optional<Workload> mla;
  std::optional<RopeShape> rotary;
  bool has_norms;  ///< An RMS norm of each head of q and k.
};

/// One GPU's share of a model.
struct ModelShape {
  std::vector<LayerShape> layers;  ///< Each kind at least once.
  bool has_cache = true;
  std::int64_t max_length = 0;
};

[[nodiscard]] ModelShape read_model(const std::string& path, int tensor_parallel);

}  // namespace nereid::cli
