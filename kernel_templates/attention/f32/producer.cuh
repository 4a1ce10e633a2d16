// The shared memory of the f32 main loop, and the two producer warpgroups that fill it.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/attention/f32/high_low_tile.cuh"
#include "kernel_templates/common/pipeline.cuh"

namespace nereid::kernel {

struct F32Tiles {
  HighLowTile<64, padded_keys> queries[ceil_div(TILE_HEIGHT, 64)];
  HighLowTile<TILE_WIDTH, padded_keys> keys[TILE_STAGES];
  HighLowTile<TILE_WIDTH, out_columns> values[TILE_STAGES];
  float query_sizes[ceil_div(TILE_HEIGHT, 64)][64];
  float key_sizes[TILE_STAGES][TILE_WIDTH];
  float value_sizes[TILE_STAGES][TILE_WIDTH];
};
static_assert(sizeof(F32Tiles) == f32_tile_bytes(tile_shape, TILE_HEIGHT, TILE_WIDTH, TILE_STAGES));

struct F32Control {
  QueryTile announced;
  Pipeline<1> announcement;
  Pipeline<TILE_STAGES> keys;
  Pipeline<TILE_STAGES> values;

  NEREID_DEVICE void init() {
    announcement.init(1, NUM_WARPS * warp_size + 2 * warpgroup_size);
    keys.init(warpgroup_size, NUM_WARPS * warp_size);
    values.init(warpgroup_size, NUM_WARPS * warp_size);
  }

  /// Every thread of the block takes each tile. It returns false once there is none.
  template <class Job>
  NEREID_DEVICE bool take_tile(const Job& job, QueryTile& tile, PipelineState<1>& at) {
    announcement.wait_until_full(at);
    tile = announced;
    announcement.release_by_lanes(at);
    if (uniform(tile.sequence.queries) == 0) return false;
    job.restore_constants(tile);
    return true;
  }
};

template <class Job>
struct F32Producer {
  Job& job;
  F32Control& control;
  F32Tiles& tiles;

  /// One of its warps also runs the schedule.
  NEREID_DEVICE void produce_keys(bool runs_schedule) {
    TileScheduler<Job> schedule(job);
    const bool takes_ranks = runs_schedule && lane_index() == 0;
    u32 rank = takes_ranks ? job.first_rank() : 0;
    for (PipelineState<1> announcement;;) {
      if (runs_schedule) announce(schedule.tile_at(from_lane(rank, 0)), announcement);
      QueryTile tile;
      if (!control.take_tile(job, tile, announcement)) return;
      produce(tile, control.keys, tiles.keys, tiles.key_sizes, job.k(), HEAD_DIM);
      if (takes_ranks) rank = job.rank_after(rank);
    }
  }

  NEREID_DEVICE void produce_values() {
    QueryTile tile;
    for (PipelineState<1> announcement; control.take_tile(job, tile, announcement);) {
      prefetch_queries(tile);
      produce(tile, control.values, tiles.values, tiles.value_sizes, job.v(), VALUE_DIM);
    }
  }

  /// They can be fetched only once the tile before is finished.
  NEREID_DEVICE void prefetch_queries(const QueryTile& tile) const {
    NEREID_NO_UNROLL
    for (u32 index = threadIdx.x % warpgroup_size; index < TILE_HEIGHT; index += warpgroup_size) {
      const QueryRow row = job.row(tile, static_cast<int>(index));
      if (!STRIDED && row.exists()) prefetch_row<HEAD_DIM>(job.queries().template at<DTYPE>(row));
    }
    hw::sync_warp();
  }

  template <class Stage>
  NEREID_DEVICE void produce(const QueryTile& tile, Pipeline<TILE_STAGES>& pipeline,
                             Stage (&stages)[TILE_STAGES], float (&sizes)[TILE_STAGES][TILE_WIDTH],
                             const Rows& rows, int columns) {
    const auto source = job.key_rows(tile, rows);
    NEREID_NO_UNROLL
    for (auto keys = job.key_tiles(tile); keys.exists(); keys = keys.next(), at.advance()) {
      hw::Mbarrier& full = pipeline.wait_until_empty(at);
      stages[at.stage].fill(sizes[at.stage], columns, rows.element_stride,
                            [&](int row) { return source.at(keys.first_key(), row); });
      full.arrive();
    }
  }

  NEREID_DEVICE void announce(const QueryTile& tile, PipelineState<1> announcement) {
    hw::Mbarrier& full = control.announcement.wait_until_empty(announcement);
    if (!hw::elect_one()) return;
    control.announced = tile;
    full.arrive();
  }

  PipelineState<TILE_STAGES> at = {};
};

}  // namespace nereid::kernel
