#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nereid/rope.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

struct Sequence {
  std::int64_t queries = 0;
  std::int64_t keys = 0;

  bool operator==(const Sequence&) const = default;
};

/// What an attention trial turns on. It makes up the tensors that these need.
struct AttentionFeatures {
  std::int64_t window = -1;  ///< On the left.
  double soft_cap = 0;
  bool alibi = false;
  bool sinks = false;
  bool mask = false;
  std::optional<Dtype> bias{};
  std::optional<Dtype> out_dtype{};
  std::optional<double> scale{};
  bool strided = false;
  bool packed = false;  ///< With offsets, even if the lengths need none.
  bool tree = false;
  bool find_prefixes = false;  ///< Even if the sequences share none.
  bool batch_invariant = false;
  bool token_major = false;  ///< Of a pool.
};

/// What a step does to its new tokens.
struct StepFeatures {
  bool rotary = true;
  bool norms = false;
  bool slots = true;  ///< And positions. Otherwise both follow from the batch.
};

/// The weights of a quantized linear layer. Each query is a row of its input.
struct LinearFeatures {
  int inputs = 4096;
  int outputs = 4096;
  int bits = 4;
  int group_size = 128;
  bool asymmetric = false;
  bool act_order = false;
  bool bias = false;
};

/// A call to verify, tune or time.
struct Workload {
  std::string name{};
  std::string op{};
  Dtype dtype = Dtype::bf16;
  Dtype kv_dtype = dtype;
  int q_heads = 32;
  int kv_heads = 8;
  int head_dim = 128;
  bool causal = true;
  int page_size = 16;
  int shared_prefix = 0;  ///< Tokens at the start of every sequence that are in the same pages.
  std::vector<Sequence> sequences{};
  int value_dim = 0;  ///< head_dim if 0.
  AttentionFeatures features{};
  /// It will be timed, so its trial needs enough copies of the tensors to overflow L2.
  bool timed = true;
  int rotary_dim = 0;  ///< If 0, rope and a step rotate whole heads, and append rotates nothing.
  Pairing pairing = Pairing::half_split;
  StepFeatures step{};
  LinearFeatures linear{};

  [[nodiscard]] bool attends_over_pages() const { return op == "paged" || op == "step"; }
  [[nodiscard]] std::int64_t batch() const { return std::ssize(sequences); }
  [[nodiscard]] int value_width() const { return value_dim != 0 ? value_dim : head_dim; }
  [[nodiscard]] std::int64_t query_tokens() const;
  [[nodiscard]] RopeShape rotary() const {
    return {dtype, q_heads, kv_heads, head_dim, rotary_dim, pairing};
  }
  /// The least that must move through memory.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] std::int64_t copies() const;
};

}  // namespace nereid
