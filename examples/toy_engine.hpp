// What an engine does around the layer: own the cache, hand out pages and count tokens.
#pragma once

#include <cstdint>
#include <vector>

#include "llama_layer.hpp"

namespace example {

/// A fixed batch of sequences that grow in step, and take their pages from the pool in turn.
class ToyEngine {
 public:
  ToyEngine(nereid::Runtime& runtime, const nereid::PagedShape& shape, const nereid::Limits& limits)
      : runtime_(runtime), shape_(shape), batch_(limits.max_batch) {
    const std::int64_t pages = (limits.max_length + shape.page_size - 1) / shape.page_size;
    const Shape pool = {batch_ * pages, shape.kv_heads, shape.page_size, shape.head_dim};
    cache_ = {zeros(shape.dtype, pool), zeros(shape.dtype, pool)};
    block_table_ = integers(pages, [&](auto sequence, auto page) { return id(sequence, page); });
  }

  [[nodiscard]] const nereid::PagedCache& cache() const { return cache_; }

  /// Makes room for the tokens of `qkv`.
  [[nodiscard]] Step schedule(const nereid::Tensor& qkv) {
    const std::int64_t tokens = qkv.size(1);
    const std::int64_t past = length_;
    length_ += tokens;
    const auto slot = [&](auto sequence, auto token) {
      const std::int64_t size = shape_.page_size;
      return id(sequence, (past + token) / size) * size + (past + token) % size;
    };
    return {.qkv = qkv,
            .positions = integers(tokens, [&](auto, auto token) { return past + token; }),
            .slots = integers(tokens, slot),
            .block_table = block_table_,
            .lengths = integers(1, [&](auto, auto) { return length_; }).select(1, 0),
            .out = zeros(shape_.dtype, {batch_, tokens, shape_.q_heads, shape_.head_dim})};
  }

  /// Waits for the newest step, and gives its output.
  [[nodiscard]] std::vector<double> output() const { return buffers_.back().read(); }

 private:
  using Shape = std::vector<std::int64_t>;

  [[nodiscard]] std::int64_t id(std::int64_t sequence, std::int64_t page) const {
    return page * batch_ + sequence;
  }

  nereid::Tensor zeros(nereid::Dtype dtype, const Shape& shape) {
    return buffers_.emplace_back(runtime_, dtype, shape).view();
  }

  /// [batch, columns], from `value(sequence, column)`.
  template <class Value>
  nereid::Tensor integers(std::int64_t columns, const Value& value) {
    std::vector<double> values(batch_ * columns);
    for (std::int64_t i = 0; i < batch_ * columns; ++i) values[i] = value(i / columns, i % columns);
    const nereid::Tensor tensor = zeros(nereid::Dtype::i32, {batch_, columns});
    buffers_.back().write(values);
    return tensor;
  }

  nereid::Runtime& runtime_;
  nereid::PagedShape shape_;
  std::int64_t batch_;
  std::int64_t length_ = 0;
  std::vector<nereid::Buffer> buffers_;
  nereid::PagedCache cache_;
  nereid::Tensor block_table_;
};

}  // namespace example
