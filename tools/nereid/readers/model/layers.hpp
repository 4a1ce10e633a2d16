// What a Hugging Face config.json says of a model's attention.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nereid/rope.hpp"

namespace nereid::cli {

struct LayerRotary {
  int dim = 0;
  Pairing pairing = Pairing::half_split;
  int position_axes = 1;
  /// As in DeepSeek: each query has a rotary part of its own, and all keys share one.
  bool is_apart = false;

  bool operator==(const LayerRotary&) const = default;
};

struct LayerShape {
  int q_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int value_dim = 0;
  int window = 0;        ///< The keys that a query sees, with its own. 0 for all.
  int chunk = 0;         ///< If not 0, a query sees only the keys of its chunk of so many.
  int kv_lora_rank = 0;  ///< If not 0, the layer can decode over an MLA cache.
  int mla_head_dim = 0;
  double soft_cap = 0;
  bool sinks = false;
  bool alibi = false;
  bool qk_norm = false;  ///< An RMS norm of each head of q and k.
  std::optional<LayerRotary> rotary{};

  bool operator==(const LayerShape&) const = default;
};

/// One GPU's share of a model.
struct ModelShape {
  std::vector<LayerShape> layers;  ///< Each kind once, in the order of their first layers.
  Dtype dtype = Dtype::bf16;
  bool is_causal = true;  ///< Otherwise it is an encoder, and has no cache.
  std::int64_t max_length = 0;
};

/// `path` is the file or its folder.
[[nodiscard]] ModelShape read_model(const std::string& path, int tensor_parallel);
[[nodiscard]] ModelShape parse_model(std::string text, int tensor_parallel);

}  // namespace nereid::cli
