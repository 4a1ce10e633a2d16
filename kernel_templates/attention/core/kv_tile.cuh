#pragma once

#include "kernel_templates/attention/core/shape.cuh"
#include "kernel_templates/common/tile_copy.cuh"

namespace nereid::kernel {

/// Tiles of keys and values in shared memory, as the warp-wide products read them.
template <int Width>
struct KeyValueTile {
  u8 keys[tile_shape.key_bytes(Width)];
  u8 values[tile_shape.value_bytes(Width)];
};

constexpr int padded_keys = hw::round_up(HEAD_DIM, kv_bytes == 1 ? 32 : 16);

using KvRow = SourceRow<KV_DTYPE>;

/// `source(which, token)` finds a token of the tile in k (0) or v (1).
template <int Threads, int Width, class Source>
NEREID_DEVICE void copy_keys_and_values(KeyValueTile<Width>& tile, int thread, const Rows& k,
                                        const Rows& v, int slice, Source source) {
  copy_tile<Threads, Width, padded_keys>(tile.keys, thread, HEAD_DIM, k.element_stride,
                                         [&](int row) { return source(0, row); });
  const int first_column = slices == 1 ? 0 : slice * slice_width;
  copy_tile<Threads, Width, out_columns>(
      tile.values, thread, VALUE_DIM - first_column, v.element_stride, [&](int row) {
        const KvRow from = source(1, row);
        return KvRow{from.data + first_column * v.element_stride, from.valid};
      });
}

/// A probability of 0 is not enough for such values, since stale memory may hold NaN.
template <int Width>
NEREID_DEVICE void clear_values_outside(u8* values, int begin, int end) {
  clear_rows_outside<Width, tile_shape.value_bytes(1)>(values, begin, end);
}

}  // namespace nereid::kernel
