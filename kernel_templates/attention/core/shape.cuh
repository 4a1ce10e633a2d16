// What follows from the constants that all attention kernels have.
//
// DTYPE (of q), KV_DTYPE, OUT_DTYPE, HEAD_DIM, VALUE_DIM, GROUP (query heads per KV head), STRIDED
// (rows may be misaligned or not contiguous), and INVARIANT (a row's arithmetic depends on no other
// row, and on no key that it does not see). scorer.cuh lists those of the features.
#pragma once

#include "kernel_templates/attention/core/params.h"

namespace nereid::kernel {

constexpr int kv_bytes = sizeof(KV_DTYPE);
constexpr bool is_f32 = hw::is_same<DTYPE, hw::f32>;

/// The type of the probabilities, and of what mma.sync multiplies. It holds any 8-bit value.
using Operand = hw::If<sizeof(DTYPE) == 1, hw::f16, DTYPE>;

constexpr TileShape tile_shape = {HEAD_DIM, VALUE_DIM, kv_bytes};
constexpr int slice_width = slice_columns(VALUE_DIM);
constexpr int slices = ceil_div(VALUE_DIM, slice_width);
constexpr int out_columns = tile_shape.out_columns();
static_assert(STRIDED || (HEAD_DIM | VALUE_DIM) % plain_columns == 0);

}  // namespace nereid::kernel
