// The products of queries and keys whose rows have too wide a range for two f16 parts. TF32 has
// float32's range. Its operands come straight from global memory.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/attention/mma/operands.cuh"

namespace nereid::kernel {

NEREID_DEVICE hw::Vector<u32, 4> load_four(KvRow row, i64 element_stride, int column) {
  hw::Vector<u32, 4> words = {};
  if (!row.valid || (HEAD_DIM % 16 != 0 && column >= HEAD_DIM)) return words;
  if constexpr (!STRIDED) return *reinterpret_cast<const hw::Vector<u32, 4>*>(row.data + column);
  NEREID_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (HEAD_DIM % 4 == 0 || column + i < HEAD_DIM)
      words.at[i] = *reinterpret_cast<const u32*>(row.data + (column + i) * element_stride);
  }
  return words;
}

/// For the 16 rows of a query tile from `first_row`.
template <class Job>
NEREID_DEVICE void multiply_keys_in_tf32(float (&scores)[TILE_WIDTH / 2], const Job& job,
                                         const QueryTile& tile, int first_row, int first_key) {
  // The compiler moves nothing across a shuffle, so no address is held through the main loop.
  const int lane = from_lane(lane_index(), lane_index());
  const RowFinder q = job.queries();
  const auto keys = job.key_rows(tile, job.k());
  constexpr int blocks = hw::power_of_two_factor(TILE_WIDTH / 8, 4);
  NEREID_UNROLL
  for (float& score : scores) score = 0;
  NEREID_NO_UNROLL
  for (int first = 0; first < HEAD_DIM; first += 16) {
    const int column = first + lane % 4 * 4;
    u32 queries[8];
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row) {
      const QueryRow id = job.row(tile, first_row + 8 * row + lane / 4);
      const auto words =
          load_four({q.at<KV_DTYPE>(id), id.exists()}, q.rows.element_stride, column);
      NEREID_UNROLL
      for (int i = 0; i < 4; ++i) queries[2 * i + row] = words.at[i];
    }
    NEREID_UNROLL
    for (int key = 0; key < TILE_WIDTH; key += 8 * blocks) {
      u32 words[4 * blocks];
      NEREID_UNROLL
      for (int block = 0; block < blocks; ++block) {
        const KvRow row = keys.at(first_key, key + 8 * block + lane / 4);
        const auto four = load_four(row, job.k().element_stride, column);
        NEREID_UNROLL
        for (int i = 0; i < 4; ++i) words[4 * block + i] = four.at[i];
      }
      precise_mma<blocks>(&scores[key / 2], queries, words);
    }
  }
}

}  // namespace nereid::kernel
