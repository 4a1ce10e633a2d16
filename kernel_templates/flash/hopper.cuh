// Flash attention on Hopper. One warpgroup feeds shared memory by TMA, and each of the others
// takes 64 query rows. Blocks are persistent, and the pipeline runs on from one tile to the next.
//
// Constants: DTYPE, HEAD_DIM, GROUP (query heads per KV head), CAUSAL, BLOCK_HEIGHT, BLOCK_WIDTH,
// NUM_WARPS (consumers), NUM_STAGES, QUERY_STAGES.
#include "kernel_templates/attention/mask.cuh"
#include "kernel_templates/attention/output.cuh"
#include "kernel_templates/flash/pipeline.cuh"
#include "kernel_templates/flash/schedule.cuh"
#include "kernel_templates/hw/mma.cuh"
#include "kernel_templates/hw/wgmma.cuh"

namespace nereid::kernel {

constexpr int warpgroup_size = 128;
constexpr int consumers = NUM_WARPS / 4;
constexpr int threads = (consumers + 1) * warpgroup_size;
constexpr int key_tile_bytes = tile_bytes(BLOCK_WIDTH, HEAD_DIM);

struct Shared {
  u8 queries[QUERY_STAGES][tile_bytes(BLOCK_HEIGHT, HEAD_DIM)];
  u8 keys[NUM_STAGES][key_tile_bytes];
  u8 values[NUM_STAGES][key_tile_bytes];
  QueryTile tiles[QUERY_STAGES];  // They travel with the queries, so consumers need no schedule.
  RingBarriers<QUERY_STAGES> query_ring;
  RingBarriers<NUM_STAGES> key_ring;
  RingBarriers<NUM_STAGES> value_ring;
};
static_assert(sizeof(Shared) <=
              flash_shared_bytes(HEAD_DIM, BLOCK_HEIGHT, BLOCK_WIDTH, NUM_STAGES, QUERY_STAGES));

NEREID_DEVICE void produce_queries(const FlashParams& params, Shared& shared) {
  hw::prefetch_tensor_map(params.q);
  RingCursor<QUERY_STAGES> at;
  for (u32 round = 0;; ++round, at.advance()) {
    const QueryTile tile = scheduled_tile(params, round);
    if (round == 0) hw::wait_for_prior_grid();
    hw::Mbarrier& full = shared.query_ring.wait_until_empty(at);
    shared.tiles[at.stage] = tile;
    if (tile.key_tiles == 0) return full.arrive();
    load_tile(shared.queries[at.stage], params.q, tile.batch, tile.first_token, tile.first_head,
              full, hw::Reuse::none);
  }
}

/// Keys go from the last to the first, so the masked tiles come first.
NEREID_DEVICE void produce_keys_or_values(const FlashParams& params, Shared& shared, bool keys) {
  const hw::TensorMap& map = keys ? params.k : params.v;
  auto& stages = keys ? shared.keys : shared.values;
  auto& ring = keys ? shared.key_ring : shared.value_ring;
  hw::prefetch_tensor_map(map);
  RingCursor<NUM_STAGES> at;
  for (u32 round = 0;; ++round) {
    const QueryTile tile = scheduled_tile(params, round);
    if (round == 0) hw::wait_for_prior_grid();
    if (tile.key_tiles == 0) return;
    NEREID_NO_UNROLL
    for (int index = tile.key_tiles - 1; index >= 0; --index, at.advance()) {
      load_tile(stages[at.stage], map, tile.batch, index * BLOCK_WIDTH, tile.first_head / GROUP,
                ring.wait_until_empty(at), hw::Reuse::likely);
    }
  }
}

class Consumer {
 public:
  NEREID_DEVICE Consumer(const FlashParams& params, Shared& shared, int warp)
      : params_(params),
        shared_(shared),
        warpgroup_(warp / 4),
        first_row_(16 * warp + lane_index() / 4) {}

  /// Each step multiplies one tile of keys and the tile of values before it. The softmax of the
  /// first runs while the tensor cores do the second.
  NEREID_DEVICE void run() {
    if (warpgroup_ == consumers - 1) pass_turn();
    take_queries();
    start_scores();
    finish_scores<0>(tile_.key_tiles - 1);
    pack_weights(weights_, scores_);

    while (true) {
      for (int index = tile_.key_tiles - 2; index >= 0; --index) {
        start_both();
        finish_scores<1>(index);
        finish_values();
        softmax_.rescale(out_);
        pack_weights(weights_, scores_);
      }
      const QueryTile done = tile_;
      const Softmax done_softmax = softmax_;
      take_queries();
      if (tile_.key_tiles == 0) {
        start_values();
        finish_values();
        return store(done, done_softmax);
      }
      start_both();
      finish_scores<1>(tile_.key_tiles - 1);
      finish_values();
      pack_weights(weights_, scores_);
      store(done, done_softmax);
    }
  }

 private:
  NEREID_DEVICE void take_queries() {
    shared_.query_ring.wait_until_full(queries_at_);
    tile_ = shared_.tiles[queries_at_.stage];
    tile_.key_tiles = uniform(tile_.key_tiles);
    first_masked_ = uniform(visible_keys(params_, tile_.first_token) / BLOCK_WIDTH);
    softmax_ = {};
    if constexpr (QUERY_IN_REGISTERS) {
      const u32 queries = hw::shared_address(shared_.queries[queries_at_.stage]);
      const int row = first_row_ / 16 * 16 + lane_index() % 16;
      NEREID_UNROLL
      for (int step = 0; step < HEAD_DIM / 16; ++step) {
        const u32 offset = tile_offset(BLOCK_HEIGHT, row, 16 * step + lane_index() / 16 * 8);
        hw::load_matrices(&query_[4 * step], queries + hw::swizzled(offset));
      }
    }
  }

  /// The warpgroups take turns on the tensor cores, so each one's softmax hides behind the others.
  NEREID_DEVICE void start_both() {
    if constexpr (consumers > 1 && PINGPONG) hw::barrier_sync(1 + warpgroup_, 2 * warpgroup_size);
    start_scores();
    start_values();
    pass_turn();
  }

  NEREID_DEVICE void pass_turn() const {
    const int next = warpgroup_ + 1 == consumers ? 0 : warpgroup_ + 1;
    if constexpr (consumers > 1 && PINGPONG) hw::barrier_arrive(1 + next, 2 * warpgroup_size);
  }

  NEREID_DEVICE void start_scores() {
    const auto queries = descriptor(shared_.queries[queries_at_.stage]) +
                         tile_offset(BLOCK_HEIGHT, 64 * warpgroup_, 0);
    const auto keys = descriptor(shared_.keys[keys_at_.stage]);
    shared_.key_ring.wait_until_full(keys_at_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int column = 0; column < HEAD_DIM; column += 16) {
      const auto key_columns = keys + tile_offset(BLOCK_WIDTH, 0, column);
      if constexpr (QUERY_IN_REGISTERS) {
        hw::wgmma<DTYPE, hw::Major::k>(scores_, &query_[column / 4], key_columns, column != 0);
      } else {
        hw::wgmma<DTYPE, hw::Major::k>(scores_, queries + tile_offset(BLOCK_HEIGHT, 0, column),
                                       key_columns, column != 0);
      }
    }
    hw::wgmma_commit();
  }

  template <int Pending>
  NEREID_DEVICE void finish_scores(int key_tile) {
    hw::wgmma_wait<Pending>();
    hw::pin(scores_);
    shared_.key_ring.release(keys_at_);
    if (key_tile == 0) shared_.query_ring.release(queries_at_);
    if (key_tile >= first_masked_) {
      const int first_key = key_tile * BLOCK_WIDTH;
      mask_columns(scores_, {visible_keys(params_, token_of(tile_, 0)) - first_key,
                             visible_keys(params_, token_of(tile_, 1)) - first_key});
    }
    softmax_.weigh(scores_, params_.scale);
    hw::pin(scores_);
  }

  NEREID_DEVICE void start_values() {
    const auto values = descriptor(shared_.values[values_at_.stage]);
    shared_.value_ring.wait_until_full(values_at_);
    hw::pin(out_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int key = 0; key < BLOCK_WIDTH; key += 16) {
      hw::wgmma<DTYPE, hw::Major::n>(out_, &weights_[key / 4],
                                     values + tile_offset(BLOCK_WIDTH, key, 0), true);
    }
    hw::wgmma_commit();
  }

  NEREID_DEVICE void finish_values() {
    // This passes at once. Its branch keeps the assembler from hoisting the wait above the softmax.
    if (SPLIT) shared_.value_ring.wait_until_full(values_at_);
    hw::wgmma_wait<0>();
    hw::pin(out_);
    shared_.value_ring.release(values_at_);
  }

  NEREID_DEVICE void store(const QueryTile& tile, const Softmax& softmax) {
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int token = token_of(tile, row);
      const int head = tile.first_head + (first_row_ + 8 * row) % pack_heads;
      const bool exists = token < params_.queries;
      const Mass mass = softmax.mass(row);
      store_row(exists ? params_.out.row<DTYPE>(tile.batch, token, head) : nullptr, out_, row,
                mass);
      if (exists && params_.lse.data != nullptr && lane_index() % 4 == 0) {
        *params_.lse.row<float>(tile.batch, token, head) = mass.log_sum_exp(params_.scale);
      }
    }
    NEREID_UNROLL
    for (float& value : out_) value = 0;
    hw::sync_warp();  // Unless it sees the warp rejoin, the assembler gives up uniform registers.
  }

  [[nodiscard]] NEREID_DEVICE int token_of(const QueryTile& tile, int row) const {
    return tile.first_token + (first_row_ + 8 * row) / pack_heads;
  }

  static NEREID_DEVICE hw::MatrixDescriptor descriptor(const u8* tile) {
    return hw::MatrixDescriptor::at(hw::shared_address(tile), BLOCK_WIDTH * line_bytes);
  }

  const FlashParams& params_;
  Shared& shared_;
  const int warpgroup_;
  const int first_row_;

  QueryTile tile_;
  int first_masked_;  // Key tiles from this one on hide some key from some row.
  RingCursor<QUERY_STAGES> queries_at_;
  RingCursor<NUM_STAGES> keys_at_;
  RingCursor<NUM_STAGES> values_at_;

  Softmax softmax_;
  u32 query_[HEAD_DIM / 4];
  float scores_[BLOCK_WIDTH / 2];
  u32 weights_[BLOCK_WIDTH / 4];
  float out_[HEAD_DIM / 2] = {};
};

NEREID_KERNEL(nereid_flash, threads, 1, FlashParams) {
  auto& shared = hw::shared_memory<Shared>();
  if (threadIdx.x == 0) {
    shared.query_ring.init(NUM_WARPS);
    shared.key_ring.init(NUM_WARPS);
    shared.value_ring.init(NUM_WARPS);
    hw::fence_async_proxy();
  }
  hw::sync_block();
  hw::release_next_grid();

  // Consumers write only after a producer has fed them, so only producers wait for the prior grid.
  const int warp = warp_index();
  if (warp >= NUM_WARPS) {
    if constexpr (consumers > 1) hw::shrink_registers<consumers == 2 ? 24 : 32>();
    if (warp == NUM_WARPS) {
      if (hw::elect_one()) produce_queries(params, shared);
    } else if (warp <= NUM_WARPS + 2) {
      if (hw::elect_one()) produce_keys_or_values(params, shared, warp == NUM_WARPS + 1);
    }
  } else {
    if constexpr (consumers > 1) hw::grow_registers<consumers == 2 ? 240 : 160>();
    Consumer(params, shared, warp).run();
  }
}

}  // namespace nereid::kernel
