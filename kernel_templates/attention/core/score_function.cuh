// What the code of a ScoreFunction can see.
#pragma once

#include "kernel_templates/attention/core/params.h"
#include "kernel_templates/hw/math.cuh"

namespace nereid::user {

using hw::max;
using hw::min;

constexpr float infinity = -hw::minus_infinity;

struct KeyRange {
  int begin;
  int end;
};

template <class T>
NEREID_DEVICE T abs(T value) {
  return value < 0 ? -value : value;
}

template <class T, int Rank>
struct TensorReader {
  const kernel::AnyTensor& tensor;

  /// Gives 0 outside the tensor, so that a wrong index cannot touch other memory.
  template <class... Index>
  NEREID_DEVICE auto operator()(Index... index) const {
    static_assert(sizeof...(Index) == Rank, "a tensor takes one index for each of its axes");
    const hw::i64 indices[] = {index...};
    bool inside = true;
    hw::u64 offset = 0;
    NEREID_UNROLL
    for (int axis = 0; axis < Rank; ++axis) {
      inside =
          inside && static_cast<hw::u64>(indices[axis]) < static_cast<hw::u32>(tensor.sizes[axis]);
      offset += static_cast<hw::u64>(indices[axis]) * tensor.strides[axis];
    }
    const T value = inside ? static_cast<const T*>(tensor.data)[static_cast<hw::i64>(offset)] : T{};
    if constexpr (requires { value.bits; }) {
      return hw::widen(value);
    } else {
      return value;
    }
  }
};

struct Query {
  const kernel::AnyTensor* tensors_;
  int batch;
  int query;
  int position;
  int queries;
  int keys;
};

/// A `ScoreFunction`'s code is the specialisation for true, which comes as a prelude.
// NOLINTBEGIN(readability-convert-member-functions-to-static): the real ones are not static.
template <bool IsGiven>
struct Function : Query {
  static_assert(!IsGiven);
  static constexpr bool has_range = false;
  static constexpr bool has_score = false;

  [[nodiscard]] NEREID_DEVICE KeyRange range() const { return {0, keys}; }
  [[nodiscard]] NEREID_DEVICE bool mask(int /*head*/, int /*key*/) const { return true; }
  [[nodiscard]] NEREID_DEVICE float score(int /*head*/, int /*key*/, float score) const {
    return score;
  }
};
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace nereid::user
