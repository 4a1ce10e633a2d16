// Which layers of a model attend, and how far back.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/nereid/readers/model/settings.hpp"

namespace nereid::cli {

enum class Reach : std::uint8_t { none, full, sliding, chunked };

struct LayerType {
  std::string name;  ///< As `rope_parameters` has it.
  Reach reach;
};

/// One for each layer: those that the file lists, or else by its family's rule.
[[nodiscard]] std::vector<LayerType> layer_types_of(const ModelSettings& model);

/// Whether its family is one of encoders, though `is_decoder` may make it causal.
[[nodiscard]] bool is_encoder(const ModelSettings& model);

/// The keys that a query of a sliding layer sees, with its own. 0 if there is no window.
[[nodiscard]] int window_of(const ModelSettings& layer);

/// Whether `no_rope_layers`, or its interval, leaves this layer without rotary.
[[nodiscard]] bool skips_rotary(const ModelSettings& layer, int index);

}  // namespace nereid::cli
