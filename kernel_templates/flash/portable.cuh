// Flash attention for sm_80 and later, by mma.sync and cp.async. It also serves f32 and odd views.
//
// Constants: those of attention/shape.cuh, PACKED, BLOCK_HEIGHT, BLOCK_WIDTH, NUM_WARPS,
// NUM_STAGES and RESIDENT_BLOCKS.
#include "kernel_templates/attention/warp_attention.cuh"
#include "kernel_templates/flash/schedule.cuh"

namespace nereid::kernel {

constexpr int threads = NUM_WARPS * warp_size;
constexpr int row_blocks = BLOCK_HEIGHT / 16 / NUM_WARPS;

using Attention = WarpAttention<row_blocks>;

struct Shared {
  KeyValueTile stages[NUM_STAGES];
  u32 next_rank;
  ParkedQueries<row_blocks> queries[NUM_WARPS];  // Allocated only if they are used.
};
static_assert(sizeof(Shared) - (Attention::parks_queries ? 0 : sizeof(Shared::queries)) ==
              portable_shared_bytes(tile_shape, BLOCK_HEIGHT, BLOCK_WIDTH, NUM_STAGES, NUM_WARPS));

/// Starts the copy for one step of a tile, if it has that many. Keys go from the last to the first.
NEREID_DEVICE void fetch(const FlashParams& params, Shared& shared, const QueryTile& tile,
                         int step) {
  if (step < tile.key_tiles.count) {
    const int first_key = (tile.key_tiles.last() - step) * BLOCK_WIDTH;
    copy_keys_and_values<threads>(
        shared.stages[step % NUM_STAGES], static_cast<int>(threadIdx.x), params.k, params.v,
        tile.slice, [&](const Rows& rows, int row) {
          const KV_DTYPE* first =
              rows.row<KV_DTYPE>(tile.batch(), tile.key_start + first_key, tile.kv_head());
          return SourceRow{first + row * rows.token_stride, row < tile.sequence.keys - first_key};
        });
  }
  hw::commit_copies();
}

NEREID_DEVICE void attend(const FlashParams& params, Shared& shared, const QueryTile& tile,
                          int warp, u32 rank) {
  const auto index = [&](int block, int row) {
    return (warp * row_blocks + block) * 16 + 8 * row + lane_index() / 4;
  };
  NEREID_NO_UNROLL
  for (int step = 0; step < NUM_STAGES - 1; ++step) fetch(params, shared, tile, step);
  const auto id = [&](int block, int row) { return tile.row(index(block, row)); };
  Attention attention(
      params.score, tile.sequence, params.q, shared.queries + warp, id, [&](int block, int row) {
        const auto [head, query] = id(block, row);
        return query < tile.sequence.queries
                   ? params.q.row<DTYPE>(tile.batch(), tile.query_start + query, head)
                   : nullptr;
      });

  for (int step = 0; step < tile.key_tiles.count; ++step) {
    hw::wait_for_copies<NUM_STAGES - 2>();
    hw::sync_block();  // This step's tile has come, and the last step's is free.
    fetch(params, shared, tile, step + NUM_STAGES - 1);
    attention.attend(shared.stages[step % NUM_STAGES],
                     (tile.key_tiles.last() - step) * BLOCK_WIDTH);
  }

  // The stores hide the draw's latency.
  if (threadIdx.x == 0) rank = FlashSchedule(params).draw_after(rank);
  NEREID_UNROLL
  for (int i = 0; i < 2 * row_blocks; ++i) {
    tile.store<value_interleave>(params, index(i / 2, i % 2), i % 2, attention.accumulator(i / 2),
                                 attention.mass(i / 2, i % 2));
  }
  if (threadIdx.x == 0) shared.next_rank = rank;
}

NEREID_KERNEL(nereid_flash, threads, RESIDENT_BLOCKS, FlashParams) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  hw::release_next_grid();
  hw::wait_for_prior_grid();
  FlashSchedule schedule(params);
  for (u32 rank = blockIdx.x;; rank = uniform(static_cast<int>(shared.next_rank))) {
    const QueryTile tile = schedule.tile_at(rank);
    if (tile.key_tiles.count == 0) return;
    attend(params, shared, tile, warp, rank);
    hw::sync_block();
  }
}

}  // namespace nereid::kernel
