#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "nereid/tensor.hpp"

namespace nereid {

struct Sequence {
  std::int64_t queries = 0;
  std::int64_t keys = 0;

  bool operator==(const Sequence&) const = default;
};

/// From words of the form COUNTxQUERIES:KEYS, such as "1x1024:4096 63x1:2048".
[[nodiscard]] std::vector<Sequence> parse_sequences(std::string_view text);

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
  /// It will be timed, so its trial needs enough copies of the tensors to overflow L2.
  bool timed = true;

  [[nodiscard]] std::int64_t batch() const { return std::ssize(sequences); }
  [[nodiscard]] std::int64_t query_tokens() const;
  /// The least that must move through memory.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] double flops() const;
  [[nodiscard]] std::int64_t copies() const;
};

}  // namespace nereid
