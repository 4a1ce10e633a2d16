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
    block_table_ =
        integers({batch_, pages}, [&](auto at) { return at % pages * batch_ + at / pages; });
  }

  [[nodiscard]] const nereid::PagedCache& cache() const { return cache_; }

  /// Each sequence has an equal share of the tokens of `qkv`.
  [[nodiscard]] Step schedule(const nereid::Tensor& qkv) {
    const std::int64_t each = qkv.size(0) / batch_;
    length_ += each;
    return {.qkv = qkv,
            .query_offsets = integers({batch_ + 1}, [&](auto sequence) { return sequence * each; }),
            .max_queries = each,
            .block_table = block_table_,
            .lengths = integers({batch_}, [&](auto) { return length_; }),
            .out = zeros(shape_.dtype, {qkv.size(0), shape_.q_heads, shape_.head_dim})};
  }

  /// Waits for the newest step, and gives its output.
  [[nodiscard]] std::vector<double> output() const { return buffers_.back().read(); }

 private:
  using Shape = std::vector<std::int64_t>;

  nereid::Tensor zeros(nereid::Dtype dtype, const Shape& shape) {
    return buffers_.emplace_back(runtime_, dtype, shape).view();
  }

  /// From `value(index)`, in row-major order.
  template <class Value>
  nereid::Tensor integers(const Shape& shape, const Value& value) {
    const nereid::Tensor tensor = zeros(nereid::Dtype::i32, shape);
    std::vector<double> values(tensor.elements());
    for (std::int64_t index = 0; index < tensor.elements(); ++index) values[index] = value(index);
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
