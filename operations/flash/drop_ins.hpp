// Which calls of other libraries' functions can go to flash attention as they are. Python would
// take a microsecond to find out.
#pragma once

#include "nereid/tensor.hpp"

namespace nereid {

/// Other head dims are worth a padded copy, which the quick loaders can take.
[[nodiscard]] inline bool needs_no_padding(const Tensor& heads) {
  return heads.shape().back() % 8 == 0;
}

/// For PyTorch's `scaled_dot_product_attention`, whose tensors are [batch, heads, tokens, dim] and
/// may broadcast, and whose causal mask is top-left.
[[nodiscard]] inline bool is_usual_sdpa(const Tensor& q, const Tensor& k, const Tensor& v,
                                        bool causal, bool may_group) {
  const auto fits = [&](const Tensor& tensor, const Tensor& heads) {
    return tensor.rank() == 4 && tensor.size(0) == q.size(0) && tensor.size(1) == heads.size(1) &&
           needs_no_padding(tensor);
  };
  return fits(q, q) && fits(k, may_group ? k : q) && fits(v, k) &&
         (!causal || q.size(2) == k.size(2));
}

}  // namespace nereid
