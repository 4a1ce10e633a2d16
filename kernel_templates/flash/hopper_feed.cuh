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
  QueryTile announced[2];         // To the other feeders, by the warp that runs the schedule.
  QueryTile tiles[QUERY_STAGES];  // To the consumers, with the queries.
  Ring<2> announcements;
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
    announcements.init(1, widens_values ? 6 : 2);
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

/// Keys go from the last to the first.
template <int Bytes, class Stages>
NEREID_DEVICE void load_key_tiles(const FlashParams& params, const QueryTile& tile,
                                  const hw::TensorMap& map, int column, Stages& stages,
                                  Ring<NUM_STAGES>& ring, RingCursor<NUM_STAGES>& at) {
  NEREID_NO_UNROLL
  for (int index = tile.key_tiles.last(); index >= tile.key_tiles.first; --index, at.advance()) {
    const auto [outer, inner] = KeyIndex(params, tile, index);
    hw::Mbarrier& full = ring.wait_until_empty(at);
    if (hw::elect_one()) {
      load_tile<BLOCK_WIDTH, Bytes>(stages[at.stage], map, {outer, inner, tile.kv_head(), column},
                                    full, hw::Reuse::likely);
    }
    hw::sync_warp();
  }
}

// One warp feeds each ring, so that none waits behind another.

/// It also runs the schedule. It draws a tile when the last one is nearly done, which is early
/// enough to hide the latency and late enough for the draw to go to a block that is free.
NEREID_DEVICE void feed_keys(const FlashParams& params, Shared& shared) {
  hw::prefetch_tensor_map(params.k_map);
  FlashSchedule schedule(params);
  RingCursor<2> announcement;
  RingCursor<NUM_STAGES> at;
  if constexpr (FlashSchedule::reads_memory) hw::wait_for_prior_grid();
  for (u32 rank = blockIdx.x;; announcement.advance()) {
    const QueryTile tile = schedule.tile_at(rank);
    hw::Mbarrier& full = shared.announcements.wait_until_empty(announcement);
    if (hw::elect_one()) {
      shared.announced[announcement.stage] = tile;
      full.arrive();
    }
    if (tile.key_tiles.count == 0) return;
    hw::wait_for_prior_grid();
    load_key_tiles<key_bytes>(params, tile, params.k_map, 0, shared.keys, shared.key_ring, at);
    rank = from_lane(lane_index() == 0 ? schedule.draw_after(rank) : 0, 0);
  }
}

/// Calls `work` with each tile that is announced, the empty one at the end too.
template <class Work>
NEREID_DEVICE void follow_schedule(Shared& shared, Work work) {
  for (RingCursor<2> at;;) {
    shared.announcements.wait_until_full(at);
    const QueryTile tile = shared.announced[at.stage];
    hw::sync_warp();
    shared.announcements.release(at);
    hw::wait_for_prior_grid();
    work(tile);
    if (tile.key_tiles.count == 0) return;
  }
}

NEREID_DEVICE void feed_queries(const FlashParams& params, Shared& shared) {
  hw::prefetch_tensor_map(params.q_map);
  RingCursor<QUERY_STAGES> at;
  follow_schedule(shared, [&](const QueryTile& tile) {
    hw::Mbarrier& full = shared.query_ring.wait_until_empty(at);
    if (hw::elect_one()) {
      shared.tiles[at.stage] = tile;
      if (tile.key_tiles.count == 0) {
        full.arrive();
      } else {
        load_tile<BLOCK_HEIGHT, query_bytes>(
            shared.queries[at.stage], params.q_map,
            {tile.batch(), tile.query_start + tile.first_query, tile.first_head, 0}, full,
            hw::Reuse::none);
      }
    }
    at.advance();
  });
}

NEREID_DEVICE void feed_values(const FlashParams& params, Shared& shared) {
  hw::prefetch_tensor_map(params.v_map);
  RingCursor<NUM_STAGES> at;
  follow_schedule(shared, [&](const QueryTile& tile) {
    load_key_tiles<value_bytes>(params, tile, params.v_map, tile.slice * slice_width, shared.values,
                                shared.value_ring, at);
  });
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

NEREID_DEVICE void widen_values(Shared& shared) {
  RingCursor<NUM_STAGES> at;
  follow_schedule(shared, [&](const QueryTile& tile) {
    NEREID_NO_UNROLL
    for (int step = 0; step < tile.key_tiles.count; ++step) {
      shared.value_ring.wait_until_full(at);
      hw::Mbarrier& full = shared.widened_ring.wait_until_empty(at);
      widen_tile(shared.values[at.stage], shared.operands(at.stage),
                 static_cast<int>(threadIdx.x % warpgroup_size));
      hw::fence_async_proxy();
      hw::sync_warp();
      if (hw::elect_one()) full.arrive();
      shared.value_ring.release(at);
    }
  });
}

}  // namespace nereid::kernel
