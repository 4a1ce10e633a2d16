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

/// Lengths, offsets or page ids, of 32 or 64 bits each.
struct Integers {
  const void* data;
  int bytes_each;

  /// As it is loaded. Nothing waits for the load until its value is asked for.
  struct Entry {
    int low;
    int high;

    /// What does not fit 31 bits is negative, and so out of range.
    [[nodiscard]] constexpr int value() const { return high == 0 ? low : -1; }
  };

  [[nodiscard]] constexpr const void* address(i64 index) const {
    return static_cast<const u8*>(data) + index * bytes_each;
  }
  [[nodiscard]] constexpr Entry entry(int index) const {
    const auto* words = static_cast<const int*>(address(index));
    return {words[0], bytes_each == 8 ? words[1] : 0};
  }
  [[nodiscard]] constexpr int operator[](int index) const { return entry(index).value(); }
  constexpr explicit operator bool() const { return data != nullptr; }
};

}  // namespace nereid::kernel
