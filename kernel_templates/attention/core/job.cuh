// What a main loop needs of its job, which knows where the tensors are: see flash/job.cuh and
// paged/prefill/job.cuh.
#pragma once

#include "kernel_templates/attention/core/query_tile.cuh"

namespace nereid::kernel {

template <class A, class B>
concept Is = hw::is_same<A, B>;

/// For the `TileScheduler`, which gives each query tile a rank.
template <class Job>
concept Scheduling = requires(const Job job, QueryTile tile, u32 rank, int index) {
  Job::is_ragged;  // Sequences differ in length.
  { job.kv_heads() } -> Is<int>;
  { job.sequences() } -> Is<int>;
  { job.sequence_at(index) } -> Is<QueryTile>;  // With only its sequence set.
  { job.tile_of(rank) } -> Is<u32>;             // The parts of a split tile may have a rank each.
  job.complete(tile, rank);                     // Finds the keys of a tile that has its rows.
  job.restore_constants(tile);                  // In a copy that came through shared memory.
  { job.key_tiles(tile).next().first_key() } -> Is<int>;  // As `KeyTiles`, for a whole warp.
  job.key_tiles(tile).next(index).exists() || job.key_tiles(tile).is_last();
  { job.first_rank() } -> Is<u32>;  // One thread asks for the block's ranks.
  { job.rank_after(rank) } -> Is<u32>;
  job.finish(rank, rank);  // With the first rank past the end, and the count of tiles.
};

/// For the main loops whose threads copy row by row.
template <class Job>
concept RowLoading = requires(const Job job, QueryTile tile, int index) {
  { job.queries() } -> Is<RowFinder>;
  { job.k() } -> Is<const Rows&>;
  { job.v() } -> Is<const Rows&>;
  { job.key_rows(tile, job.k()).at(index, index) } -> Is<KvRow>;  // A tile's first key, and a row.
};

/// For the Hopper main loop. A whole warp calls each. `stage()` waits for room, and gives the
/// barrier that the copy is to complete.
template <class Job>
concept TileLoading = requires(Job job, QueryTile tile, int first_key, u8* to, hw::Mbarrier barrier,
                               hw::Mbarrier& (&stage)()) {
  job.expect_first_tile(tile);  // These two may prefetch,
  job.expect_queries(tile);     // and this one may find the consumers' copy of the tile faulty.
  job.load_queries(tile, to, barrier);
  job.load_keys(tile, first_key, to, stage);
  job.load_values(tile, first_key, to, barrier, stage);  // The barrier is the job's to use.
};

/// For the consumers.
template <class Job>
concept Epilogue = requires(Job job, QueryTile tile, int index, float (&out)[out_columns / 2],
                            SoftmaxState (&states)[2]) {
  { job.score() } -> Is<const ScoreParams&>;
  { job.row(tile, index) } -> Is<QueryRow>;
  job.template store<1>(tile, index, out, states);  // A thread's rows `index` and `index + 8`.
};

template <class Job>
concept AttentionJob = Scheduling<Job> && RowLoading<Job> && TileLoading<Job> && Epilogue<Job>;

}  // namespace nereid::kernel
