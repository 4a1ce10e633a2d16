// The Hopper main loop for 16-bit and 8-bit types. Its pipeline runs on from one tile to the next.
#pragma once

#include "kernel_templates/attention/hopper/producer.cuh"

namespace nereid::kernel {

/// 8-bit products are too short to hide another warpgroup's softmax, so ping-pong would only stall.
constexpr bool ping_pongs = consumers > 1 && sizeof(DTYPE) != 1;
constexpr int key_steps = ceil_div(query_row_bytes, step_bytes);

template <class Job>
class HopperConsumer {
 public:
  NEREID_DEVICE HopperConsumer(Job& job, HopperControl& control, HopperTiles& tiles, int warp)
      : job_(job), control_(control), tiles_(tiles), warp_(warp) {}

  /// Each step multiplies one tile of keys and the tile of values before it. The softmax of the
  /// first runs while the tensor cores do the second.
  NEREID_DEVICE void run() {
    if (!take_queries()) return;
    if (threadIdx.x == 0) control_.first_queries.arrive();
    if (warp_ / 4 == consumers - 1) release_tensor_cores();
    start_scores();
    finish_scores<0>();
    pack_probabilities(probabilities_, scores_);

    while (true) {
      while (!key_tile_.is_last()) {
        key_tile_ = key_tile_.next();
        start_both();
        finish_scores<1>();
        finish_values();
        pack_probabilities(probabilities_, scores_);
        hw::pin(probabilities_);  // Before any branch, the packing hides behind the exponentials.
        softmax_.rescale(out_);
      }
      QueryTile done = tile_;
      const SoftmaxState states[2] = {softmax_.state(0), softmax_.state(1)};
      if (!take_queries()) {
        start_values();
        end_ping_pong();
        finish_values();
        return store(done, states);
      }
      start_both();
      finish_scores<1>();
      finish_values();
      pack_probabilities(probabilities_, scores_);
      // Only a block's last tile is ever split. Told so, the compiler drops that store here.
      done.parts = 0;
      store(done, states);
    }
  }

 private:
  NEREID_DEVICE bool take_queries() {
    control_.query_pipeline.wait_until_full(queries_at_);
    tile_ = control_.tiles[queries_at_.stage];
    if (uniform(tile_.sequence.queries) == 0) return false;
    job_.restore_constants(tile_);
    key_tile_ = job_.key_tiles(tile_);
    scorer_ = Scorer(job_.score(), job_.row(tile_, row_index(warp_, 0)),
                     job_.row(tile_, row_index(warp_, 1)));
    softmax_ = {};
    return true;
  }

  /// The warpgroups ping-pong on the tensor cores, so each one's softmax hides behind the others.
  NEREID_DEVICE void start_both() {
    wait_for_tensor_cores();
    start_scores();
    start_values();
    release_tensor_cores();
  }

  NEREID_DEVICE void wait_for_tensor_cores() const {
    if constexpr (ping_pongs) sync_on(Barrier::warpgroup, warp_ / 4, 2 * warpgroup_size);
  }

  NEREID_DEVICE void release_tensor_cores() const {
    if constexpr (ping_pongs)
      arrive_on(Barrier::warpgroup, (warp_ / 4 + 1) % consumers, 2 * warpgroup_size);
  }

  /// The first warpgroup takes the release that is left over, so the loop can run again. The others
  /// meet only themselves, since compute-sanitizer miscounts a barrier that some warps skip.
  NEREID_DEVICE void end_ping_pong() const {
    if constexpr (ping_pongs)
      sync_on(Barrier::warpgroup, warp_ / 4, (warp_ < 4 ? 2 : 1) * warpgroup_size);
  }

  NEREID_DEVICE void start_scores() {
    const auto queries =
        descriptor(tiles_.queries[queries_at_.stage]) + tile_offset(TILE_HEIGHT, warp_ / 4 * 64, 0);
    const auto keys = descriptor(tiles_.keys[keys_at_.stage].operands());
    control_.keys.operands().wait_until_full(keys_at_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int step = 0; step < key_steps; ++step) {
      hw::wgmma<DTYPE, hw::Major::k>(
          scores_, queries + tile_offset(TILE_HEIGHT, 0, step * step_bytes),
          keys + tile_offset(TILE_WIDTH, 0, step * step_bytes), step != 0);
    }
    hw::wgmma_commit();
  }

  template <int Pending>
  NEREID_DEVICE void finish_scores() {
    hw::wgmma_wait<Pending>();
    hw::pin(scores_);
    control_.keys.operands().release(keys_at_);
    if (key_tile_.is_last()) control_.query_pipeline.release_by_lanes(queries_at_);
    scorer_.to_probabilities(job_.score(), softmax_, scores_, key_tile_.first_key());
    if (!key_tile_.is_last())
      scorer_.prefetch<TILE_WIDTH>(job_.score(), key_tile_.next().first_key());
    hw::pin(scores_);
  }

  NEREID_DEVICE void start_values() {
    const auto values = descriptor(tiles_.values[values_at_.stage].operands());
    control_.values.operands().wait_until_full(values_at_);
    hw::pin(out_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int key = 0; key < TILE_WIDTH; key += 16) {
      hw::wgmma<Operand, hw::Major::n>(out_, &probabilities_[key / 4],
                                       values + tile_offset(TILE_WIDTH, key, 0), true);
    }
    hw::wgmma_commit();
  }

  NEREID_DEVICE void finish_values() {
    hw::wgmma_wait<0>();
    hw::pin(out_);
    control_.values.operands().release(values_at_);
  }

  NEREID_DEVICE void store(const QueryTile& tile, const SoftmaxState (&states)[2]) {
    job_.template store<1>(tile, row_index(warp_, 0), out_, states);
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) out_[i] = 0;
    hw::sync_warp();  // Unless it sees the warp rejoin, the assembler gives up uniform registers.
  }

  static NEREID_DEVICE hw::MatrixDescriptor descriptor(const u8* tile) {
    return hw::MatrixDescriptor::at(hw::shared_address(tile), TILE_WIDTH * line_bytes);
  }

  Job& job_;
  HopperControl& control_;
  HopperTiles& tiles_;
  const int warp_;

  QueryTile tile_;
  decltype(job_.key_tiles(tile_)) key_tile_;
  PipelineState<QUERY_STAGES> queries_at_;
  PipelineState<TILE_STAGES> keys_at_;
  PipelineState<TILE_STAGES> values_at_;

  Scorer scorer_;
  Softmax softmax_;

  float scores_[TILE_WIDTH / 2];
  u32 probabilities_[TILE_WIDTH / 4];
  float out_[out_columns / 2] = {};
};

template <class Job>
struct HopperMainloop : WarpRoles<1> {
  using Control = HopperControl;
  using Tiles = HopperTiles;

  static NEREID_DEVICE void consume(Job& job, Control& control, Tiles& tiles, int warp) {
    HopperConsumer<Job>(job, control, tiles, warp).run();
  }

  static NEREID_DEVICE void produce(Job& job, Control& control, Tiles& tiles, int warp) {
    HopperProducer<Job> producer = {job, control, tiles};
    if (warp == NUM_WARPS) producer.produce_keys();
    if (warp == NUM_WARPS + 1) producer.produce_values();
    if (warp == NUM_WARPS + 2 || (dequantises_values && warp == NUM_WARPS + 3))
      producer.produce_queries_and_dequantise(warp - NUM_WARPS - 2);
  }
};

}  // namespace nereid::kernel
