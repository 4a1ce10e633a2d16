// What the code of a ScoreFunction can see.
#pragma once

#include "kernel_templates/attention/params.h"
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

}  // namespace nereid::user
