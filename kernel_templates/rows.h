#pragma once

#include "kernel_templates/hw/types.h"

namespace nereid::kernel {

using hw::ceil_div;
using hw::i32;
using hw::i64;
using hw::ln_2;
using hw::log2_e;
using hw::minus_infinity;
using hw::not_a_number;
using hw::u32;
using hw::u64;
using hw::u8;

/// A tensor [batch, tokens, heads, dim]. Strides count elements.
struct Rows {
  void* data;
  i64 batch_stride;
  i64 token_stride;
  i64 head_stride;
  i64 element_stride;

  template <class T>
  [[nodiscard]] constexpr T* row(i64 batch, i64 token, i64 head) const {
    return static_cast<T*>(data) + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

/// A matrix of 32-bit or 64-bit integers.
struct Indices {
  const void* data;
  i64 row_stride;
  i64 column_stride;
  bool wide;

  [[nodiscard]] constexpr i64 at(i64 row, i64 column) const {
    const i64 offset = row * row_stride + column * column_stride;
    return wide ? static_cast<const i64*>(data)[offset] : static_cast<const i32*>(data)[offset];
  }
};

}  // namespace nereid::kernel
