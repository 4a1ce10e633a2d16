// Flash attention on Hopper. One warpgroup feeds shared memory by TMA, and each of the others
// takes 64 query rows. Blocks are persistent, and the pipeline runs on from one tile to the next.
//
// Constants: those of attention/shape.cuh, PACKED, BLOCK_HEIGHT, BLOCK_WIDTH, NUM_WARPS (the
// consumers), NUM_STAGES, QUERY_STAGES, and the register counts CONSUMER_REGISTERS and
// FEEDER_REGISTERS.
#include "kernel_templates/flash/hopper_feed.cuh"

#include "kernel_templates/hw/wgmma.cuh"

namespace nereid::kernel {

constexpr int consumers = NUM_WARPS / 4;
constexpr int threads = (consumers + (widens_values ? 2 : 1)) * warpgroup_size;
constexpr int key_steps = ceil_div(HEAD_DIM * kv_bytes, step_bytes);

class Consumer {
 public:
  NEREID_DEVICE Consumer(const FlashParams& params, Shared& shared, int warp)
      : params_(params), shared_(shared), warp_(warp) {}

  /// Each step multiplies one tile of keys and the tile of values before it. The softmax of the
  /// first runs while the tensor cores do the second.
  NEREID_DEVICE void run() {
    if (!take_queries()) return;
    if (warp_ / 4 == consumers - 1) pass_turn();
    start_scores();
    finish_scores<0>(key_tiles_.last());
    pack_weights(weights_, scores_);

    while (true) {
      for (int index = key_tiles_.last() - 1; index >= key_tiles_.first; --index) {
        start_both();
        finish_scores<1>(index);
        finish_values();
        softmax_.rescale(out_);
        pack_weights(weights_, scores_);
      }
      const QueryTile done = tile_;
      const Mass masses[2] = {softmax_.mass(0), softmax_.mass(1)};
      if (!take_queries()) {
        start_values();
        finish_values();
        return store(done, masses);
      }
      start_both();
      finish_scores<1>(key_tiles_.last());
      finish_values();
      pack_weights(weights_, scores_);
      store(done, masses);
    }
  }

 private:
  NEREID_DEVICE bool take_queries() {
    shared_.query_ring.wait_until_full(queries_at_);
    tile_ = shared_.tiles[queries_at_.stage];
    tile_.drop_what_is_known(params_);
    key_tiles_ = {WINDOW || user::has_range ? uniform(tile_.key_tiles.first) : 0,
                  uniform(tile_.key_tiles.count)};
    if (key_tiles_.count == 0) return false;
    scorer_ =
        Scorer(params_.score, tile_.sequence, tile_.row(row_index(0)), tile_.row(row_index(1)));
    softmax_ = {};
    return true;
  }

  /// The warpgroups take turns on the tensor cores, so each one's softmax hides behind the others.
  NEREID_DEVICE void start_both() {
    if constexpr (consumers > 1) hw::barrier_sync(1 + warp_ / 4, 2 * warpgroup_size);
    start_scores();
    start_values();
    pass_turn();
  }

  NEREID_DEVICE void pass_turn() const {
    if constexpr (consumers > 1)
      hw::barrier_arrive(1 + (warp_ / 4 + 1) % consumers, 2 * warpgroup_size);
  }

  NEREID_DEVICE void start_scores() {
    const auto queries = descriptor(shared_.queries[queries_at_.stage]) +
                         tile_offset(BLOCK_HEIGHT, warp_ / 4 * 64, 0);
    const auto keys = descriptor(shared_.keys[keys_at_.stage]);
    shared_.key_ring.wait_until_full(keys_at_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int step = 0; step < key_steps; ++step) {
      hw::wgmma<DTYPE, hw::Major::k>(
          scores_, queries + tile_offset(BLOCK_HEIGHT, 0, step * step_bytes),
          keys + tile_offset(BLOCK_WIDTH, 0, step * step_bytes), step != 0);
    }
    hw::wgmma_commit();
  }

  template <int Pending>
  NEREID_DEVICE void finish_scores(int key_tile) {
    hw::wgmma_wait<Pending>();
    hw::pin(scores_);
    shared_.key_ring.release(keys_at_);
    if (key_tile == key_tiles_.first) shared_.query_ring.release(queries_at_);
    scorer_.apply(params_.score, scores_, key_tile * BLOCK_WIDTH);
    softmax_.weigh(scores_, scorer_.softmax_scale());
    hw::pin(scores_);
  }

  NEREID_DEVICE void start_values() {
    const auto values = descriptor(shared_.operands(values_at_.stage));
    shared_.operand_ring().wait_until_full(values_at_);
    hw::pin(out_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int key = 0; key < BLOCK_WIDTH; key += 16) {
      hw::wgmma<Weight, hw::Major::n>(out_, &weights_[key / 4],
                                      values + tile_offset(BLOCK_WIDTH, key, 0), true);
    }
    hw::wgmma_commit();
  }

  NEREID_DEVICE void finish_values() {
    // This passes at once. Its branch keeps the assembler from hoisting the wait above the softmax.
    shared_.operand_ring().wait_until_full(values_at_);
    hw::wgmma_wait<0>();
    hw::pin(out_);
    shared_.operand_ring().release(values_at_);
  }

  NEREID_DEVICE void store(const QueryTile& tile, const Mass (&masses)[2]) {
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row)
      tile.store<1>(params_, row_index(row), row, out_, masses[row]);
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) out_[i] = 0;
    hw::sync_warp();  // Unless it sees the warp rejoin, the assembler gives up uniform registers.
  }

  [[nodiscard]] NEREID_DEVICE int row_index(int row) const {
    return 16 * warp_ + 8 * row + lane_index() / 4;
  }

  static NEREID_DEVICE hw::MatrixDescriptor descriptor(const u8* tile) {
    return hw::MatrixDescriptor::at(hw::shared_address(tile), BLOCK_WIDTH * line_bytes);
  }

  const FlashParams& params_;
  Shared& shared_;
  const int warp_;

  QueryTile tile_;
  TileRange key_tiles_;
  RingCursor<QUERY_STAGES> queries_at_;
  RingCursor<NUM_STAGES> keys_at_;
  RingCursor<NUM_STAGES> values_at_;

  Scorer scorer_;
  Softmax softmax_;

  float scores_[BLOCK_WIDTH / 2];
  u32 weights_[BLOCK_WIDTH / 4];
  float out_[out_columns / 2] = {};
};

NEREID_KERNEL(nereid_flash, threads, 1, FlashParams) {
  auto& shared = hw::shared_memory<Shared>();
  if (threadIdx.x == 0) shared.init();
  hw::sync_block();
  hw::release_next_grid();

  // Consumers touch global memory only once they are fed, so they need not wait for the prior grid.
  const int warp = warp_index();
  if (warp < NUM_WARPS) {
    if constexpr (CONSUMER_REGISTERS != 0) hw::grow_registers<CONSUMER_REGISTERS>();
    Consumer(params, shared, warp).run();
  } else {
    if constexpr (FEEDER_REGISTERS != 0) hw::shrink_registers<FEEDER_REGISTERS>();
    if (warp == NUM_WARPS) feed_keys(params, shared);
    if (warp == NUM_WARPS + 1) feed_queries(params, shared);
    if (warp == NUM_WARPS + 2) feed_values(params, shared);
    if constexpr (widens_values) {
      if (warp >= NUM_WARPS + 4) widen_values(shared);
    }
  }
}

}  // namespace nereid::kernel
