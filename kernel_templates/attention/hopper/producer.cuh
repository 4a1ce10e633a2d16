// The shared memory of the Hopper main loop, and the producer warps that fill it.
//
// Constants: QUERY_STAGES.
#pragma once

#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/common/dequantise.cuh"
#include "kernel_templates/common/pipeline.cuh"
#include "kernel_templates/common/warp_roles.cuh"

namespace nereid::kernel {

constexpr int query_row_bytes = HEAD_DIM * sizeof(DTYPE);

/// wgmma cannot transpose 8-bit values, and its 8-bit sums lose bits over long sequences. So two
/// producer warps dequantise them. Under 16-bit queries, one of the two takes the keys instead.
constexpr bool dequantises_values = kv_bytes == 1;
constexpr bool dequantises_keys = kv_bytes != sizeof(DTYPE);
/// Unless a pair takes one instruction, those two cannot keep up with several consumers. The warps
/// that load then take half of each tile.
constexpr bool loaders_dequantise =
    dequantises_keys && consumers > 1 &&
    (hw::is_same<KV_DTYPE, hw::i8> || !hw::is_same<Operand, hw::f16>);
constexpr int warps_per_dequantising = dequantises_keys && !loaders_dequantise ? 1 : 2;

/// One stage of keys or values.
template <int Columns, bool Dequantises>
struct Stage {
  static constexpr int loaded_bytes = tile_bytes(TILE_WIDTH, Columns* kv_bytes);
  u8 loaded[loaded_bytes + (Dequantises ? tile_bytes(TILE_WIDTH, 2 * Columns) : 0)];

  /// As wgmma takes it.
  NEREID_DEVICE u8* operands() { return loaded + (Dequantises ? loaded_bytes : 0); }
};

struct HopperTiles {
  u8 queries[QUERY_STAGES][tile_bytes(TILE_HEIGHT, query_row_bytes)];
  Stage<padded_keys, dequantises_keys> keys[TILE_STAGES];
  Stage<out_columns, dequantises_values> values[TILE_STAGES];
};
static_assert(sizeof(HopperTiles) == hopper_tile_bytes(tile_shape, sizeof(DTYPE), TILE_HEIGHT,
                                                       TILE_WIDTH, TILE_STAGES, QUERY_STAGES));

/// The barriers of those stages.
template <bool Dequantises>
struct StagePipelines {
  Pipeline<TILE_STAGES> loaded;
  Pipeline<TILE_STAGES> dequantised;

  NEREID_DEVICE Pipeline<TILE_STAGES>& operands() { return Dequantises ? dequantised : loaded; }

  NEREID_DEVICE void init() {
    loaded.init(1, Dequantises ? warps_per_dequantising * warp_size : NUM_WARPS);
    if constexpr (Dequantises) dequantised.init(warps_per_dequantising, NUM_WARPS);
  }
};

struct HopperControl {
  QueryTile announced[2];         // To the other producers, by the warp that runs the schedule.
  QueryTile tiles[QUERY_STAGES];  // To the consumers, with the queries.
  Pipeline<2> announcements;
  Pipeline<QUERY_STAGES> query_pipeline;
  StagePipelines<dequantises_keys> keys;
  StagePipelines<dequantises_values> values;
  /// At the start all blocks fill their pipelines at once, which takes L2 some microseconds. So the
  /// loads that the first product does not need wait for this.
  hw::Mbarrier first_queries;
  hw::Mbarrier spare;  // For a job that must see its values before it announces them.

  NEREID_DEVICE void init() {
    announcements.init(1, (dequantises_values ? 3 : 2) * warp_size);
    query_pipeline.init(1, NUM_WARPS * warp_size);
    keys.init();
    values.init();
    first_queries.init(1);
    spare.init(1);
    hw::fence_async_proxy();
  }
};

/// Each pipeline has its own producer warp, so that none waits behind another.
template <class Job>
struct HopperProducer {
  Job& job;
  HopperControl& control;
  HopperTiles& tiles;

  /// It also runs the schedule. It asks for a rank when the last tile is nearly done: early enough
  /// to hide the latency, and late enough for the tile to go to a block that is free.
  NEREID_DEVICE void produce_keys() {
    TileScheduler<Job> schedule(job);
    PipelineState<2> announcement;
    PipelineState<TILE_STAGES> at;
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
  NEREID_DEVICE void produce_queries_and_dequantise(int which) {
    PipelineState<QUERY_STAGES> queries_at;
    PipelineState<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      if (which == 0) bring_queries(tile, queries_at);
      if constexpr (dequantises_values) {
        for_each_key_tile(tile, at, [&](int /*first_key*/) {
          if (dequantises_keys && which == 0)
            return dequantise(control.keys, tiles.keys[at.stage], at, 0);
          dequantise(control.values, tiles.values[at.stage], at, dequantises_keys ? 0 : which);
        });
      }
    });
  }

  NEREID_DEVICE void produce_values() {
    control.announcements.wait_until_full({});
    if (!control.announced[0].exists()) return;
    job.expect_first_tile(control.announced[0]);
    control.first_queries.wait(0);
    PipelineState<TILE_STAGES> at;
    follow_schedule([&](const QueryTile& tile) {
      load_tiles(tile, control.values, tiles.values, at, [&](int first_key) {
        job.load_values(tile, first_key, tiles.values[at.stage].loaded, control.spare,
                        [&]() -> auto& { return control.values.loaded.wait_until_empty(at); });
      });
    });
  }

  NEREID_DEVICE void bring_queries(QueryTile tile, PipelineState<QUERY_STAGES>& at) {
    if (tile.exists()) job.expect_queries(tile);
    hw::Mbarrier& full = control.query_pipeline.wait_until_empty(at);
    if (hw::elect_one()) {
      control.tiles[at.stage] = tile;
      if (!tile.exists()) full.arrive();
    }
    if (tile.exists()) job.load_queries(tile, tiles.queries[at.stage], full);
    at.advance();
  }

  template <int Columns, bool Dequantises>
  static NEREID_DEVICE void dequantise(StagePipelines<Dequantises>& pipeline,
                                       Stage<Columns, Dequantises>& tile,
                                       PipelineState<TILE_STAGES> at, int first_half) {
    pipeline.loaded.wait_until_full(at);
    hw::Mbarrier& full = pipeline.dequantised.wait_until_empty(at);
    NEREID_NO_UNROLL
    for (int half = 0; half < 2 / warps_per_dequantising; ++half) {
      dequantise_tile<KV_DTYPE, Operand, TILE_WIDTH, Columns, loaders_dequantise>(
          tile.loaded, tile.operands(), (first_half + half) * warp_size + lane_index());
    }
    hw::fence_async_proxy();
    hw::sync_warp();
    if (hw::elect_one()) full.arrive();
    pipeline.loaded.release_by_lanes(at);
  }

  /// A warp that also dequantises does so one tile behind its loads, which hides their latency.
  template <bool Dequantises, class Tile, class Load>
  NEREID_DEVICE void load_tiles(const QueryTile& tile, StagePipelines<Dequantises>& pipeline,
                                Tile* stages, PipelineState<TILE_STAGES>& at, Load load) {
    if constexpr (!loaders_dequantise) {
      for_each_key_tile(tile, at, load);
    } else if (tile.exists()) {
      PipelineState<TILE_STAGES> behind = at;
      const auto dequantise_one = [&] {
        dequantise(pipeline, stages[behind.stage], behind, 1);
        behind.advance();
      };
      bool is_first = true;
      for_each_key_tile(tile, at, [&](int first_key) {
        load(first_key);
        hw::sync_warp();
        if (!is_first) dequantise_one();
        is_first = false;
      });
      dequantise_one();
    }
  }

  /// Calls `work` with each tile that is announced, the empty one at the end too.
  template <class Work>
  NEREID_DEVICE void follow_schedule(Work work) {
    for (PipelineState<2> at;;) {
      control.announcements.wait_until_full(at);
      const QueryTile tile = control.announced[at.stage];
      control.announcements.release_by_lanes(at);
      hw::wait_for_prior_grid();
      work(tile);
      if (!tile.exists()) return;
    }
  }

  template <class Work>
  NEREID_DEVICE void for_each_key_tile(const QueryTile& tile, PipelineState<TILE_STAGES>& at,
                                       Work work) {
    if (!tile.exists()) return;
    NEREID_NO_UNROLL
    for (auto keys = job.key_tiles(tile); keys.exists(); keys = keys.next(), at.advance()) {
      work(keys.first_key());
      hw::sync_warp();
    }
  }
};

}  // namespace nereid::kernel
