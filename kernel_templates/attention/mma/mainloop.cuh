// The main loop for sm_80 and later, by mma.sync and cp.async. It also serves odd views.
//
// Constants: NUM_WARPS.
#pragma once

#include "kernel_templates/attention/core/tile_scheduler.cuh"
#include "kernel_templates/attention/mma/warp_attention.cuh"

namespace nereid::kernel {

template <class Job>
class MmaMainloop {
  static constexpr int row_blocks = TILE_HEIGHT / 16 / NUM_WARPS;
  static constexpr bool is_short_of_registers = row_blocks > 1 || BIAS;
  /// The scores of a whole tile would not fit beside the output, so a warp takes it in two halves.
  static constexpr bool takes_halves = row_blocks > 1 && out_columns >= 64 && TILE_WIDTH % 64 == 0;
  static constexpr int width_at_once = takes_halves ? TILE_WIDTH / 2 : TILE_WIDTH;
  using Attention = WarpAttention<row_blocks, width_at_once>;

 public:
  static constexpr int threads = NUM_WARPS * warp_size;

  struct Control {
    u32 rank;
    QueryTile tile;  // Where registers are short, it waits here for the epilogue.

    NEREID_DEVICE void init() {}
  };

  struct Tiles {
    KeyValueTile<TILE_WIDTH> stages[TILE_STAGES];
    ParkedQueries<row_blocks> queries[NUM_WARPS];  // Allocated only if they are used.
  };

  // All warps do the same work here.
  static NEREID_DEVICE void become_consumer() {}
  static NEREID_DEVICE void become_producer() {}
  static NEREID_DEVICE void produce(Job& /*job*/, Control& /*control*/, Tiles& /*tiles*/,
                                    int /*warp*/) {}

  static NEREID_DEVICE void consume(Job& job, Control& control, Tiles& tiles, int warp) {
    hw::wait_for_prior_grid();
    TileScheduler<Job> schedule(job);
    if (threadIdx.x == 0) control.rank = job.first_rank();
    while (true) {
      hw::sync_block();
      const u32 rank = from_lane(control.rank, 0);
      const QueryTile tile = schedule.tile_at(rank);
      if (!tile.exists()) return;
      const u32 next_rank = attend(job, control, tiles, tile, warp, rank);
      if (threadIdx.x == 0) control.rank = next_rank;
    }
  }

 private:
  /// Starts the copy for one step of a tile, if it has that many.
  static NEREID_DEVICE void fetch(const Job& job, Tiles& tiles, const QueryTile& tile,
                                  const auto& key_tiles, const Job::KeyRows (&keys)[2], int step) {
    if (key_tiles.next(step).exists()) {
      const int first_key = key_tiles.next(step).first_key();
      copy_keys_and_values<threads>(
          tiles.stages[step % TILE_STAGES], static_cast<int>(threadIdx.x), job.k(), job.v(),
          tile.slice, [&](int which, int row) { return keys[which].at(first_key, row); });
    }
    hw::commit_copies();
  }

  static NEREID_DEVICE bool try_attend(Attention& attention, const KeyValueTile<TILE_WIDTH>& tile,
                                       int first_key) {
    if constexpr (takes_halves) {
      NEREID_NO_UNROLL
      for (int first = width_at_once; first >= 0; first -= width_at_once)
        attention.attend(TilePart<TILE_WIDTH>{tile, first}, first_key + first);
      return true;
    } else {
      // A warp declines a tile as a whole, so under INVARIANT none may.
      return attention.template try_attend<INVARIANT != 0>(tile, first_key);
    }
  }

  /// All that follows from a thread's rows is the same for every tile, so the compiler would work
  /// it out once and hold it through the main loop. It moves nothing across a shuffle.
  static NEREID_DEVICE int first_row_of(int warp) {
    const int row = warp * row_blocks * 16 + lane_index() / 4;
    return is_short_of_registers ? from_lane(row, lane_index()) : row;
  }

  /// Thread 0 gets the next rank.
  static NEREID_DEVICE u32 attend(Job& job, Control& control, Tiles& tiles, QueryTile tile,
                                  int warp, u32 rank) {
    if (is_short_of_registers && threadIdx.x == 0) control.tile = tile;
    int first_row = first_row_of(warp);
    const auto index = [&](int block, int row) { return first_row + 16 * block + 8 * row; };
    const typename Job::KeyRows keys[2] = {job.key_rows(tile, job.k()),
                                           job.key_rows(tile, job.v())};
    const auto key_tiles = job.key_tiles(tile);
    NEREID_NO_UNROLL
    for (int step = 0; step < TILE_STAGES - 1; ++step)
      fetch(job, tiles, tile, key_tiles, keys, step);
    Attention attention(job.score(), job.queries(), tiles.queries + warp,
                        [&](int block, int row) { return job.row(tile, index(block, row)); });

    // With more rows, too few tiles are wholly hidden from a warp to pay for asking.
    const int end_of_keys = row_blocks > 1 ? 0 : attention.end_of_keys();
    const auto first_key = [&](int step) { return key_tiles.next(step).first_key(); };
    const auto advance_to = [&](int step) {
      hw::wait_for_copies<TILE_STAGES - 2>();
      // This step's tile has come, and the last step's is free. In f32, warps may be in either
      // loop.
      is_f32 ? hw::sync_block_anywhere() : hw::sync_block();
      fetch(job, tiles, tile, key_tiles, keys, step + TILE_STAGES - 1);
    };
    int step = 0;
    for (; key_tiles.next(step).exists(); ++step) {
      advance_to(step);
      if (row_blocks == 1 && first_key(step) >= end_of_keys) continue;
      if (!try_attend(attention, tiles.stages[step % TILE_STAGES], first_key(step))) break;
    }
    // Once a warp has met large scores, it does the rest with more care. In one loop, the two ways
    // would slow each other.
    if constexpr (is_f32 && !INVARIANT) {
      while (key_tiles.next(step).exists()) {
        attention.attend(tiles.stages[step % TILE_STAGES], first_key(step));
        if (key_tiles.next(++step).exists()) advance_to(step);
      }
    }

    attention.finish();
    if constexpr (is_short_of_registers) {
      first_row = first_row_of(warp);
      tile = control.tile;
      job.restore_constants(tile);
    }
    if (threadIdx.x == 0) rank = job.rank_after(rank);  // The stores hide its latency.
    NEREID_UNROLL
    for (int block = 0; block < row_blocks; ++block) {
      job.template store<value_interleave>(tile, index(block, 0), attention.accumulator(block),
                                           {attention.state(block, 0), attention.state(block, 1)});
    }
    return rank;
  }
};

}  // namespace nereid::kernel
