// The shared memory of the Hopper tile loop, and the warps that fill it.
//
// Constants: QUERY_STAGES.
#pragma once

#include "kernel_templates/attention/ring.cuh"
#include "kernel_templates/attention/tile_copy.cuh"
#include "kernel_templates/attention/tile_schedule.cuh"
#include "kernel_templates/attention/warpgroups.cuh"
#include "kernel_templates/attention/widen.cuh"

namespace nereid::kernel {

constexpr int query_row_bytes = HEAD_DIM * sizeof(DTYPE);

/// wgmma cannot transpose 8-bit values, and its 8-bit sums lose bits over long sequences. So two
/// of the feeding warps widen them. Under 16-bit queries, one of the two takes the keys instead.
constexpr bool widens_values = kv_bytes == 1;
constexpr bool widens_keys = kv_bytes != sizeof(DTYPE);
/// Unless a pair takes one instruction, those two cannot keep up with several consumers. The warps
/// that load then take half of each tile.
constexpr bool loaders_widen =
    widens_keys && consumers > 1 && (has_integer_cache || !hw::is_same<Weight, hw::f16>);
constexpr int warps_per_widening = widens_keys && !loaders_widen ? 1 : 2;

/// One stage of keys or values.
template <int Columns, bool Widens>
struct FedTile {
  static constexpr int loaded_bytes = tile_bytes(TILE_WIDTH, Columns* kv_bytes);
  u8 loaded[loaded_bytes + (Widens ? tile_bytes(TILE_WIDTH, 2 * Columns) : 0)];

  /// As wgmma takes it.
  NEREID_DEVICE u8* operands() { return loaded + (Widens ? loaded_bytes : 0); }
};

struct HopperTiles {
  u8 queries[QUERY_STAGES][tile_bytes(TILE_HEIGHT, query_row_bytes)];
  FedTile<padded_keys, widens_keys> keys[TILE_STAGES];
  FedTile<out_columns, widens_values> values[TILE_STAGES];
};
static_assert(sizeof(HopperTiles) == hopper_tile_bytes(tile_shape, sizeof(DTYPE), TILE_HEIGHT,
                                                       TILE_WIDTH, TILE_STAGES, QUERY_STAGES));

/// The barriers of those stages.
template <bool Widens>
struct FedRing {
  Ring<TILE_STAGES> loaded;
  Ring<TILE_STAGES> widened;

  NEREID_DEVICE Ring<TILE_STAGES>& operands() { return Widens ? widened : loaded; }

  NEREID_DEVICE void init() {
    loaded.init(1, Widens ? warps_per_widening * warp_size : NUM_WARPS);
    if constexpr (Widens) widened.init(warps_per_widening, NUM_WARPS);
  }
};

struct HopperControl {
  QueryTile announced[2];         // To the other feeders, by the warp that runs the schedule.
  QueryTile tiles[QUERY_STAGES];  // To the consumers, with the queries.
  Ring<2> announcements;
  Ring<QUERY_STAGES> query_ring;
  FedRing<widens_keys> keys;
  FedRing<widens_values> values;
  /// At the start all blocks fill their rings at once, which takes L2 some microseconds. So the
  /// loads that the first product does not need wait for this.
  hw::Mbarrier first_queries;
  hw::Mbarrier spare;  // For a job that must see its values before it announces them.

  NEREID_DEVICE void init() {
    announcements.init(1, (widens_values ? 3 : 2) * warp_size);
    query_ring.init(1, NUM_WARPS * warp_size);
    keys.init();
    values.init();
    first_queries.init(1);
    spare.init(1);
    hw::fence_async_proxy();
  }
};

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
      load_tiles(tile, control.keys, tiles.keys, at, [&](int first_key) {
        job.load_keys(tile, first_key, tiles.keys[at.stage].loaded,
                      [&]() -> auto& { return control.keys.loaded.wait_until_empty(at); });
        control.first_queries.wait(0);
      });
      if (lane_index() == 0) rank = job.rank_after(rank);
    }
  }

  /// Two warps run it, of which the first also brings the queries.
  NEREID_DEVICE void feed_queries_and_widen(int which) {
    RingCursor<QUERY_STAGES> queries_at;
    RingCursor<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      if (which == 0) bring_queries(tile, queries_at);
      if constexpr (widens_values) {
        for_each_key_tile(tile, at, [&](int /*first_key*/) {
          if (widens_keys && which == 0) return widen(control.keys, tiles.keys[at.stage], at, 0);
          widen(control.values, tiles.values[at.stage], at, widens_keys ? 0 : which);
        });
      }
    });
  }

  NEREID_DEVICE void feed_values() {
    control.announcements.wait_until_full({});
    if (!control.announced[0].exists()) return;
    job.expect_first_tile(control.announced[0]);
    control.first_queries.wait(0);
    RingCursor<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      load_tiles(tile, control.values, tiles.values, at, [&](int first_key) {
        job.load_values(tile, first_key, tiles.values[at.stage].loaded, control.spare,
                        [&]() -> auto& { return control.values.loaded.wait_until_empty(at); });
      });
    });
  }

  NEREID_DEVICE void bring_queries(const QueryTile& tile, RingCursor<QUERY_STAGES>& at) {
    if (tile.exists()) job.expect_queries(tile);
    hw::Mbarrier& full = control.query_ring.wait_until_empty(at);
    if (hw::elect_one()) {
      control.tiles[at.stage] = tile;
      if (!tile.exists()) full.arrive();
    }
    if (tile.exists()) job.load_queries(tile, tiles.queries[at.stage], full);
    at.advance();
  }

  template <int Columns, bool Widens>
  static NEREID_DEVICE void widen(FedRing<Widens>& ring, FedTile<Columns, Widens>& tile,
                                  RingCursor<TILE_STAGES> at, int first_half) {
    ring.loaded.wait_until_full(at);
    hw::Mbarrier& full = ring.widened.wait_until_empty(at);
    NEREID_NO_UNROLL
    for (int turn = 0; turn < 2 / warps_per_widening; ++turn) {
      widen_tile<TILE_WIDTH, Columns, loaders_widen>(
          tile.loaded, tile.operands(), (first_half + turn) * warp_size + lane_index());
    }
    hw::fence_async_proxy();
    hw::sync_warp();
    if (hw::elect_one()) full.arrive();
    ring.loaded.release_by_lanes(at);
  }

  /// A warp that also widens does so one tile behind its loads, which hides their latency.
  template <bool Widens, class Tile, class Load>
  static NEREID_DEVICE void load_tiles(const QueryTile& tile, FedRing<Widens>& ring, Tile* stages,
                                       RingCursor<TILE_STAGES>& at, Load load) {
    if constexpr (!loaders_widen) {
      for_each_key_tile(tile, at, load);
    } else if (tile.exists()) {
      const TileRange range = tile.key_tiles();
      RingCursor<TILE_STAGES> behind = at;
      NEREID_NO_UNROLL
      for (int index = range.last(); index >= range.first - 1; --index) {
        if (index >= range.first) {
          load(index * TILE_WIDTH);
          hw::sync_warp();
          at.advance();
        }
        if (index == range.last()) continue;
        widen(ring, stages[behind.stage], behind, 1);
        behind.advance();
      }
    }
  }

  /// Calls `work` with each tile that is announced, the empty one at the end too.
  template <class Work>
  NEREID_DEVICE void follow_schedule(Work work) {
    for (RingCursor<2> at;;) {
      control.announcements.wait_until_full(at);
      const QueryTile tile = control.announced[at.stage];
      control.announcements.release_by_lanes(at);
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
