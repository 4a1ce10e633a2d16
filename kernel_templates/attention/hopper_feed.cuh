// The shared memory of the Hopper tile loop, and the warps that fill it.
//
// Constants: NUM_WARPS (the consumers) and QUERY_STAGES.
#pragma once

#include "kernel_templates/attention/ring.cuh"
#include "kernel_templates/attention/tile_schedule.cuh"

namespace nereid::kernel {

constexpr int warpgroup_size = 128;

/// wgmma cannot transpose 8-bit values, and its 8-bit sums lose bits over long sequences. So a
/// warpgroup of its own widens the values to f16.
constexpr bool widens_values = kv_bytes == 1;

constexpr int value_tile_bytes = tile_shape.value_bytes(TILE_WIDTH);

struct HopperTiles {
  u8 queries[QUERY_STAGES][tile_shape.key_bytes(TILE_HEIGHT)];
  u8 keys[TILE_STAGES][tile_shape.key_bytes(TILE_WIDTH)];
  u8 values[TILE_STAGES]
           [value_tile_bytes + (widens_values ? tile_bytes(TILE_WIDTH, 2 * out_columns) : 0)];

  /// The values as wgmma takes them.
  NEREID_DEVICE u8* operands(u32 stage) {
    return values[stage] + (widens_values ? value_tile_bytes : 0);
  }
};
static_assert(sizeof(HopperTiles) ==
              hopper_tile_bytes(tile_shape, TILE_HEIGHT, TILE_WIDTH, TILE_STAGES, QUERY_STAGES));

struct HopperControl {
  QueryTile announced[2];         // To the other feeders, by the warp that runs the schedule.
  QueryTile tiles[QUERY_STAGES];  // To the consumers, with the queries.
  Ring<2> announcements;
  Ring<QUERY_STAGES> query_ring;
  Ring<TILE_STAGES> key_ring;
  Ring<TILE_STAGES> value_ring;
  Ring<TILE_STAGES> widened_ring;
  hw::Mbarrier spare;  // For a job that must see its values before it announces them.

  NEREID_DEVICE Ring<TILE_STAGES>& operand_ring() {
    return widens_values ? widened_ring : value_ring;
  }

  NEREID_DEVICE void init() {
    announcements.init(1, widens_values ? 6 : 2);
    query_ring.init(1, NUM_WARPS);
    key_ring.init(1, NUM_WARPS);
    value_ring.init(1, widens_values ? 4 : NUM_WARPS);
    if constexpr (widens_values) widened_ring.init(4, NUM_WARPS);
    spare.init(1);
    hw::fence_async_proxy();
  }
};

/// Eight lanes read a line of 8-bit values, and write it as two lines of f16.
NEREID_DEVICE void widen_tile(const u8* from, u8* to, int thread) {
  // The halves go in an order that keeps the eight lanes' stores on different banks.
  const int first_half = thread / 4 % 2;
  NEREID_UNROLL
  for (int first = 0; first < out_columns; first += line_bytes) {
    const int column = first + thread % 8 * 16;
    if (out_columns % line_bytes != 0 && column >= out_columns) break;
    NEREID_UNROLL
    for (int row = 0; row < TILE_WIDTH; row += warpgroup_size / 8) {
      const auto at = [&](int byte) {
        return hw::swizzled(tile_offset(TILE_WIDTH, thread / 8, byte)) + row * line_bytes;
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

/// One warp feeds each ring, so that none waits behind another. Keys go from the last to the first.
template <class Job>
struct HopperFeed {
  Job& job;
  HopperControl& control;
  HopperTiles& tiles;

  /// It also runs the schedule. It draws a tile when the last one is nearly done, which is early
  /// enough to hide the latency and late enough for the draw to go to a block that is free.
  NEREID_DEVICE void feed_keys() {
    TileSchedule<Job> schedule(job);
    RingCursor<2> announcement;
    RingCursor<TILE_STAGES> at;
    if constexpr (Job::is_ragged || user::has_range) hw::wait_for_prior_grid();
    for (u32 rank = lane_index() == 0 ? job.first_rank() : 0;; announcement.advance()) {
      rank = from_lane(rank, 0);
      const QueryTile tile = schedule.tile_at(rank);
      hw::Mbarrier& full = control.announcements.wait_until_empty(announcement);
      if (hw::elect_one()) {
        control.announced[announcement.stage] = tile;
        full.arrive();
      }
      if (!tile.exists()) return;
      hw::wait_for_prior_grid();
      for_each_key_tile(tile, at, [&](int first_key) {
        job.load_keys(tile, first_key, tiles.keys[at.stage],
                      [&]() -> auto& { return control.key_ring.wait_until_empty(at); });
      });
      if (lane_index() == 0) rank = job.rank_after(rank);
    }
  }

  NEREID_DEVICE void feed_queries() {
    RingCursor<QUERY_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      hw::Mbarrier& full = control.query_ring.wait_until_empty(at);
      if (hw::elect_one()) {
        control.tiles[at.stage] = tile;
        if (!tile.exists()) full.arrive();
      }
      if (tile.exists()) job.load_queries(tile, tiles.queries[at.stage], full);
      at.advance();
    });
  }

  NEREID_DEVICE void feed_values() {
    RingCursor<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      for_each_key_tile(tile, at, [&](int first_key) {
        job.load_values(tile, first_key, tiles.values[at.stage], control.spare,
                        [&]() -> auto& { return control.value_ring.wait_until_empty(at); });
      });
    });
  }

  NEREID_DEVICE void widen_values() {
    RingCursor<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      for_each_key_tile(tile, at, [&](int /*first_key*/) {
        control.value_ring.wait_until_full(at);
        hw::Mbarrier& full = control.widened_ring.wait_until_empty(at);
        widen_tile(tiles.values[at.stage], tiles.operands(at.stage),
                   static_cast<int>(threadIdx.x % warpgroup_size));
        hw::fence_async_proxy();
        hw::sync_warp();
        if (hw::elect_one()) full.arrive();
        RingCursor<TILE_STAGES> drained = at;
        control.value_ring.release(drained);
      });
    });
  }

  /// Calls `work` with each tile that is announced, the empty one at the end too.
  template <class Work>
  NEREID_DEVICE void follow_schedule(Work work) {
    for (RingCursor<2> at;;) {
      control.announcements.wait_until_full(at);
      const QueryTile tile = control.announced[at.stage];
      hw::sync_warp();
      control.announcements.release(at);
      hw::wait_for_prior_grid();
      work(tile);
      if (!tile.exists()) return;
    }
  }

  template <class Work>
  static NEREID_DEVICE void for_each_key_tile(const QueryTile& tile, RingCursor<TILE_STAGES>& at,
                                              Work work) {
    if (!tile.exists()) return;
    const TileRange range = tile.key_tiles();
    NEREID_NO_UNROLL
    for (int index = range.last(); index >= range.first; --index, at.advance()) {
      work(index * TILE_WIDTH);
      hw::sync_warp();
    }
  }
};

}  // namespace nereid::kernel
