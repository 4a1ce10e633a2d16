// The shared memory of the Hopper kernel, and the warps that fill it.
#pragma once

#include "kernel_templates/flash/ring.cuh"
#include "kernel_templates/flash/schedule.cuh"

namespace nereid::kernel {

constexpr int warpgroup_size = 128;

/// wgmma cannot transpose 8-bit values, and its 8-bit sums lose bits over long sequences. So a
/// warpgroup of its own widens the values to f16.
constexpr bool widens_values = kv_bytes == 1;

constexpr int query_bytes = tile_shape.key_bytes(BLOCK_HEIGHT);
constexpr int key_bytes = tile_shape.key_bytes(BLOCK_WIDTH);
constexpr int value_bytes = tile_shape.value_bytes(BLOCK_WIDTH);
constexpr int widened_bytes = widens_values ? tile_bytes(BLOCK_WIDTH, 2 * out_columns) : 0;

struct Shared {
  u8 queries[QUERY_STAGES][query_bytes];
  u8 keys[NUM_STAGES][key_bytes];
  u8 values[NUM_STAGES][value_bytes + widened_bytes];
  QueryTile tiles[QUERY_STAGES];  // They travel with the queries, so consumers need no schedule.
  Ring<QUERY_STAGES> query_ring;
  Ring<NUM_STAGES> key_ring;
  Ring<NUM_STAGES> value_ring;
  Ring<NUM_STAGES> widened_ring;

  // The values as wgmma takes them.
  NEREID_DEVICE Ring<NUM_STAGES>& operand_ring() {
    return widens_values ? widened_ring : value_ring;
  }
  NEREID_DEVICE u8* operands(u32 stage) {
    return values[stage] + (widens_values ? value_bytes : 0);
  }

  NEREID_DEVICE void init() {
    query_ring.init(1, NUM_WARPS);
    key_ring.init(1, NUM_WARPS);
    value_ring.init(1, widens_values ? 4 : NUM_WARPS);
    if constexpr (widens_values) widened_ring.init(4, NUM_WARPS);
    hw::fence_async_proxy();
  }
};
static_assert(sizeof(Shared) <=
              hopper_shared_bytes(tile_shape, BLOCK_HEIGHT, BLOCK_WIDTH, NUM_STAGES, QUERY_STAGES));

/// Starts the copy of a tile of `Height` rows, slab by slab, from `index` on.
template <int Height, int Bytes>
NEREID_DEVICE void load_tile(const u8* tile, const hw::TensorMap& map, const int (&index)[4],
                             hw::Mbarrier& full, hw::Reuse reuse) {
  full.arrive_expecting(Bytes);
  NEREID_UNROLL
  for (int slab = 0; slab < Bytes / (Height * line_bytes); ++slab) {
    hw::tma_load(hw::shared_address(tile) + slab * Height * line_bytes, map,
                 {index[0], index[1], index[2], index[3] + slab * line_bytes / kv_bytes}, full,
                 reuse);
  }
}

/// The index of a key in the maps of k and v.
///
/// What follows a packed sequence may be NaN, so it must arrive as zeros. The launcher's map has
/// two token axes with one stride. The outer one slides the end of the inner one, where TMA stops
/// reading, onto the end of the sequence.
struct KeyIndex {
  int outer;
  int inner;

  NEREID_DEVICE KeyIndex(const FlashParams& params, const QueryTile& tile, int key_tile) {
    const int keys = hw::max(tile.sequence.keys, 0);
    outer = PACKED ? tile.key_start + keys : tile.sequence.index;
    inner = (PACKED ? params.keys - keys : 0) + key_tile * BLOCK_WIDTH;
  }
};

enum class Feed : u8 { queries, keys, values };

/// One warp feeds each ring, so that none waits behind another. Keys go from the last to the first.
NEREID_DEVICE void feed(const FlashParams& params, Shared& shared, Feed what) {
  const bool is_keys = what == Feed::keys;
  hw::prefetch_tensor_map(what == Feed::queries ? params.q_map
                          : is_keys             ? params.k_map
                                                : params.v_map);
  FlashSchedule schedule(params);
  RingCursor<QUERY_STAGES> query_at;
  RingCursor<NUM_STAGES> at;
  if constexpr (FlashSchedule::reads_memory) hw::wait_for_prior_grid();
  while (true) {
    const QueryTile tile = schedule.next();
    hw::wait_for_prior_grid();
    if (what == Feed::queries) {
      hw::Mbarrier& full = shared.query_ring.wait_until_empty(query_at);
      if (hw::elect_one()) {
        shared.tiles[query_at.stage] = tile;
        if (tile.key_tiles.count == 0) {
          full.arrive();
        } else {
          load_tile<BLOCK_HEIGHT, query_bytes>(
              shared.queries[query_at.stage], params.q_map,
              {tile.batch(), tile.query_start + tile.first_query, tile.first_head, 0}, full,
              hw::Reuse::none);
        }
      }
      query_at.advance();
    } else {
      NEREID_NO_UNROLL
      for (int index = tile.key_tiles.last(); index >= tile.key_tiles.first;
           --index, at.advance()) {
        const auto [outer, inner] = KeyIndex(params, tile, index);
        hw::Mbarrier& full = (is_keys ? shared.key_ring : shared.value_ring).wait_until_empty(at);
        if (!hw::elect_one()) continue;
        if (is_keys) {
          load_tile<BLOCK_WIDTH, key_bytes>(shared.keys[at.stage], params.k_map,
                                            {outer, inner, tile.kv_head(), 0}, full,
                                            hw::Reuse::likely);
        } else {
          load_tile<BLOCK_WIDTH, value_bytes>(
              shared.values[at.stage], params.v_map,
              {outer, inner, tile.kv_head(), tile.slice * slice_width}, full, hw::Reuse::likely);
        }
      }
    }
    hw::sync_warp();
    if (tile.key_tiles.count == 0) return;
  }
}

/// Eight lanes read a line of 8-bit values, and write it as two lines of f16.
NEREID_DEVICE void widen_tile(const u8* from, u8* to, int thread) {
  // The halves go in an order that keeps the eight lanes' stores on different banks.
  const int first_half = thread / 4 % 2;
  NEREID_UNROLL
  for (int first = 0; first < out_columns; first += line_bytes) {
    const int column = first + thread % 8 * 16;
    if (out_columns % line_bytes != 0 && column >= out_columns) break;
    NEREID_UNROLL
    for (int row = 0; row < BLOCK_WIDTH; row += warpgroup_size / 8) {
      const auto at = [&](int byte) {
        return hw::swizzled(tile_offset(BLOCK_WIDTH, thread / 8, byte)) + row * line_bytes;
      };
      const auto bytes = *reinterpret_cast<const hw::Vector<u32, 4>*>(from + at(column));
      NEREID_UNROLL
      for (int turn = 0; turn < 2; ++turn) {
        const int half = first_half ^ turn;
        const u32 low = half == 0 ? bytes.at[0] : bytes.at[2];
        const u32 high = half == 0 ? bytes.at[1] : bytes.at[3];
        *reinterpret_cast<hw::Vector<u32, 4>*>(to + at(2 * column + 16 * half)) = {
            hw::e4m3_pair_to_f16(low), hw::e4m3_pair_to_f16(low >> 16), hw::e4m3_pair_to_f16(high),
            hw::e4m3_pair_to_f16(high >> 16)};
      }
    }
  }
}

NEREID_DEVICE void widen_values(const FlashParams& params, Shared& shared) {
  FlashSchedule schedule(params);
  RingCursor<NUM_STAGES> at;
  hw::wait_for_prior_grid();
  for (int steps = 0; steps != 0 || (steps = schedule.next().key_tiles.count) != 0; --steps) {
    shared.value_ring.wait_until_full(at);
    hw::Mbarrier& full = shared.widened_ring.wait_until_empty(at);
    widen_tile(shared.values[at.stage], shared.operands(at.stage),
               static_cast<int>(threadIdx.x % warpgroup_size));
    hw::fence_async_proxy();
    hw::sync_warp();
    if (hw::elect_one()) full.arrive();
    shared.value_ring.release(at);
  }
}

}  // namespace nereid::kernel
