// The f32 main loop for Hopper, in which each product is three of f16 parts. They take so long that
// a warpgroup's softmax hides behind another's products without ping-pong.
#pragma once

#include "kernel_templates/attention/core/compensated_sum.cuh"
#include "kernel_templates/attention/f32/producer.cuh"
#include "kernel_templates/attention/f32/tf32_scores.cuh"

namespace nereid::kernel {

template <class Job>
class F32Consumer {
 public:
  NEREID_DEVICE F32Consumer(Job& job, F32Control& control, F32Tiles& tiles, int warp)
      : job_(job), control_(control), tiles_(tiles), warp_(warp) {}

  NEREID_DEVICE void run() {
    for (PipelineState<1> announcement; control_.take_tile(job_, tile_, announcement);) {
      bring_queries();
      attend();
    }
  }

 private:
  using Scores = float[TILE_WIDTH / 2];
  using Out = float[out_columns / 2];

  NEREID_DEVICE void bring_queries() {
    const int group = warp_ / 4;
    const RowFinder q = job_.queries();
    sync_on(Barrier::warpgroup, group, warpgroup_size);
    tiles_.queries[group].fill(tiles_.query_sizes[group], HEAD_DIM, q.rows.element_stride,
                               [&](int index) {
                                 const QueryRow row = job_.row(tile_, 64 * group + index);
                                 return KvRow{q.at<KV_DTYPE>(row), row.exists()};
                               });
    sync_on(Barrier::warpgroup, group, warpgroup_size);
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row)
      query_units_[row] = from_product(tiles_.query_sizes[group][row_index(warp_ % 4, row)]);
  }

  NEREID_DEVICE void attend() {
    const Scorer scorer(job_.score(), own_row(0), own_row(1));
    Softmax softmax;
    Out out = {};
    CompensatedSum compensated;
    NEREID_NO_UNROLL
    for (auto keys = job_.key_tiles(tile_); keys.exists(); keys = keys.next()) {
      Scores scores = {};  // Left unset, an accumulator would hold its registers throughout.
      if (!try_multiply_keys(scores)) {
        // Otherwise the compiler finds registers for this rare path by spilling in the usual one.
        volatile Out parked;
        NEREID_UNROLL
        for (int i = 0; i < out_columns / 2; ++i) parked[i] = out[i];
        redo_scores(scores, keys.first_key());
        NEREID_UNROLL
        for (int i = 0; i < out_columns / 2; ++i) out[i] = parked[i];
      }
      scorer.to_probabilities(job_.score(), softmax, scores, keys.first_key());
      softmax.rescale(out);
      multiply_values(out, scores);
      compensated.after_tile(softmax, out, scorer, keys.first_key(), TILE_WIDTH);
    }
    compensated.finish(softmax, out);
    job_.template store<1>(tile_, row_index(warp_, 0), out, {softmax.state(0), softmax.state(1)});
    hw::sync_warp();
  }

  /// The small terms go first, where the tensor cores' truncation of each sum costs them least.
  /// It returns false if two f16 parts are too coarse for these rows. Under INVARIANT, it marks the
  /// scores in question as NaN.
  NEREID_DEVICE bool try_multiply_keys(Scores& scores) {
    const auto& queries = tiles_.queries[warp_ / 4];
    const auto& keys = tiles_.keys[keys_at_.stage];
    control_.keys.wait_until_full(keys_at_);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int term = 0; term < 3; ++term) {
      NEREID_UNROLL
      for (int byte = 0; byte < 2 * padded_keys; byte += step_bytes) {
        hw::wgmma<hw::f16, hw::Major::k>(
            scores, (term == 0 ? queries.low() : queries.high()) + tile_offset(64, 0, byte),
            (term == 1 ? keys.low() : keys.high()) + tile_offset(TILE_WIDTH, 0, byte),
            term + byte != 0);
      }
    }
    hw::wgmma_commit();

    Scores sizes;
    NEREID_UNROLL
    for (int i = 0; i < TILE_WIDTH / 2; ++i)
      sizes[i] = size_for(tiles_.key_sizes[keys_at_.stage], i);
    const float top_unit =
        hw::float_from_bits(top_bits<int>(sizes, 0)) * hw::fmax(query_units_[0], query_units_[1]);
    const bool may_be_coarse = hw::any(is_coarse(top_unit, 0));

    hw::wgmma_wait<0>();
    hw::pin(scores);
    control_.keys.release_by_lanes(keys_at_);
    bool has_coarse = false;
    if (may_be_coarse) {
      NEREID_UNROLL
      for (int i = 0; i < TILE_WIDTH / 2; ++i) {
        const bool coarse = is_coarse(sizes[i] * query_units_[row_of(i)], scores[i]);
        has_coarse |= coarse;
        if (INVARIANT && coarse) scores[i] = not_a_number;
      }
    }
    NEREID_UNROLL
    for (int i = 0; i < TILE_WIDTH / 2; ++i) scores[i] *= sizes[i] * query_units_[row_of(i)];
    return !may_be_coarse || !hw::any(has_coarse);
  }

  /// Under INVARIANT only the marked ones change, so that none depends on its neighbours.
  NEREID_DEVICE void redo_scores(Scores& scores, int first_key) const {
    constexpr int kept = INVARIANT ? TILE_WIDTH / 2 : 0;
    volatile Scores parked;
    NEREID_UNROLL
    for (int i = 0; i < kept; ++i) parked[i] = scores[i];
    multiply_keys_in_tf32(scores, job_, tile_, 16 * warp_, first_key);
    NEREID_UNROLL
    for (int i = 0; i < kept; ++i) {
      const float before = parked[i];
      if (before >= minus_infinity) scores[i] = before;  // It is not NaN.
    }
  }

  /// A row's elements are held to 2^-39 of its size, and all their errors may add up. That shows
  /// only if the product of the rows' sizes is large, and the score itself is not.
  [[nodiscard]] NEREID_DEVICE bool is_coarse(float unit, float units) const {
    constexpr float error = HEAD_DIM * split_size * split_size * 0x1p-39F;
    return unit * hw::fabs(job_.score().scale) > 0x1p-19F / error &&
           hw::fabs(units) < error * 0x1p25F;
  }

  /// The probabilities take on their values' sizes, and then get a scale of their own. Each tile's
  /// sum starts from zero, or the tensor cores' truncation would add up over thousands of keys.
  NEREID_DEVICE void multiply_values(Out& out, Scores& probabilities) {
    const auto& values = tiles_.values[values_at_.stage];
    control_.values.wait_until_full(values_at_);
    NEREID_UNROLL
    for (int i = 0; i < TILE_WIDTH / 2; ++i)
      probabilities[i] *= size_for(tiles_.value_sizes[values_at_.stage], i);
    const auto size_of_probabilities = [&](int row) {
      return size_of_row(quad_max(hw::float_from_bits(top_bits<int>(probabilities, row))));
    };
    const float sizes[2] = {size_of_probabilities(0), size_of_probabilities(1)};
    u32 high[TILE_WIDTH / 4];
    u32 low[TILE_WIDTH / 4];
    NEREID_UNROLL
    for (int i = 0; i < TILE_WIDTH / 4; ++i) {
      const float factor = to_split(sizes[row_of(2 * i)]);
      split_pair(high[i], low[i], probabilities[2 * i] * factor, probabilities[2 * i + 1] * factor);
    }

    constexpr int columns = f32_sum_columns(tile_shape);
    NEREID_UNROLL
    for (int first = 0; first < out_columns; first += columns) {
      float sums[columns / 2] = {};
      hw::pin(high);
      hw::pin(low);
      hw::wgmma_fence();
      NEREID_UNROLL
      for (int term = 0; term < 3; ++term) {
        NEREID_UNROLL
        for (int key = 0; key < TILE_WIDTH; key += 16) {
          hw::wgmma<hw::f16, hw::Major::n>(
              sums, &(term == 0 ? low : high)[key / 4],
              (term == 1 ? values.low() : values.high()) + tile_offset(TILE_WIDTH, key, 2 * first),
              term + key != 0);
        }
      }
      hw::wgmma_commit();
      hw::wgmma_wait<0>();
      hw::pin(sums);
      if (first + columns == out_columns) control_.values.release_by_lanes(values_at_);
      NEREID_UNROLL
      for (int i = 0; i < columns / 2; ++i)
        out[first / 2 + i] = hw::fma(sums[i], from_product(sizes[row_of(i)]), out[first / 2 + i]);
    }
  }

  /// Of the key in this element of the scores.
  static NEREID_DEVICE float size_for(const float (&sizes)[TILE_WIDTH], int element) {
    const auto* pairs = reinterpret_cast<const hw::Vector<float, 2>*>(sizes);
    const hw::Vector<float, 2> pair = pairs[element / 4 * 4 + lane_index() % 4];
    return pair.at[element % 2];
  }

  [[nodiscard]] NEREID_DEVICE QueryRow own_row(int row) const {
    return job_.row(tile_, row_index(warp_, row));
  }

  Job& job_;
  F32Control& control_;
  F32Tiles& tiles_;
  const int warp_;

  QueryTile tile_;
  float query_units_[2];
  PipelineState<TILE_STAGES> keys_at_;
  PipelineState<TILE_STAGES> values_at_;
};

template <class Job>
struct F32Mainloop : WarpRoles<2> {
  using Control = F32Control;
  using Tiles = F32Tiles;

  static NEREID_DEVICE void consume(Job& job, Control& control, Tiles& tiles, int warp) {
    F32Consumer<Job>(job, control, tiles, warp).run();
  }

  static NEREID_DEVICE void produce(Job& job, Control& control, Tiles& tiles, int warp) {
    F32Producer<Job> producer = {job, control, tiles};
    hw::wait_for_prior_grid();
    if (warp >= NUM_WARPS + 4) return producer.produce_values();
    producer.produce_keys(warp == NUM_WARPS);
  }
};

}  // namespace nereid::kernel
