// The form of a layer's rotary embedding.
#pragma once

#include <optional>

#include "tools/nereid/readers/model/layer_types.hpp"
#include "tools/nereid/readers/model/layers.hpp"

namespace nereid::cli {

/// `shape` has all but its rotary.
[[nodiscard]] std::optional<LayerRotary> rotary_of(const ModelSettings& layer, int index,
                                                   const LayerType& type, const LayerShape& shape);

[[nodiscard]] bool has_alibi(const ModelSettings& layer);

}  // namespace nereid::cli
