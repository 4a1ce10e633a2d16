// Attention of one warp's rows over tiles of keys, by mma.sync. Flash and paged attention both
// build on it.
#pragma once

#include "kernel_templates/attention/core/compensated_sum.cuh"
#include "kernel_templates/attention/core/kv_tile.cuh"
#include "kernel_templates/attention/core/scorer.cuh"
#include "kernel_templates/attention/mma/products.cuh"

namespace nereid::kernel {

/// A warp's queries, where the registers have no room for them. Each lane reads only what it wrote.
template <int M>
struct ParkedQueries {
  QueryWords words[M][query_word_count / 4][warp_size];
};

/// For M blocks of 16 rows, and tiles of `Width` keys.
template <int M, int Width>
class WarpAttention {
 public:
  static constexpr bool parks_queries = tile_shape.parked_query_bytes(M) != 0;

  /// `id(m, row)` gives the `QueryRow` of each of the thread's rows.
  template <class Id>
  NEREID_DEVICE WarpAttention(const ScoreParams& params, RowFinder q, ParkedQueries<M>* parked,
                              Id id)
      : params_(params), parked_(parked) {
    NEREID_UNROLL
    for (int m = 0; m < M; ++m) {
      const QueryRow ids[2] = {id(m, 0), id(m, 1)};
      const auto source = [&](int row) {
        return ids[row].exists() ? q.at<DTYPE>(ids[row]) : nullptr;
      };
      load_queries({source(0), source(1)}, q.rows.element_stride,
                   [&](int step) -> QueryWords& { return query(m, step); });
      scorers_[m] = Scorer(params, ids[0], ids[1]);
    }
  }

  [[nodiscard]] NEREID_DEVICE int end_of_keys() const {
    return hw::max(scorers_[0].end_of_keys(), scorers_[M - 1].end_of_keys());
  }

  /// An f32 score's error is in proportion to its size, and it is the absolute error that reaches
  /// the output. So unless it is `Precise`, this declines a tile with large scores: it changes
  /// nothing and returns false.
  template <bool Precise, class Tile>
  NEREID_DEVICE bool try_attend(const Tile& tile, int first_key) {
    float scores[M][Width / 2];
    if constexpr (is_f32) {
      multiply_f32_keys<Width, Precise>(
          scores[0], [&](int step) { return query(0, step); }, tile.keys);
    } else {
      multiply_keys<Width>(scores, [&](int m, int step) { return query(m, step); }, tile);
    }
    NEREID_UNROLL
    for (int m = 0; m < M; ++m) {
      const bool veto = is_f32 && !Precise && scorers_[m].is_above(scores[m], 10);
      if (!scorers_[m].to_probabilities(params_, softmaxes_[m], scores[m], first_key, veto))
        return false;
      if constexpr (!is_f32) softmaxes_[m].rescale(out_[m]);
    }
    if constexpr (is_f32) {
      multiply_f32_values<Width>(out_[0], {softmaxes_[0].factor(0), softmaxes_[0].factor(1)},
                                 scores[0], tile.values);
      compensated_.after_tile(softmaxes_[0], out_[0], scorers_[0], first_key, Width);
    } else {
      multiply_values<Width>(out_, scores, tile);
    }
    return true;
  }

  template <class Tile>
  NEREID_DEVICE void attend(const Tile& tile, int first_key) {
    try_attend<true>(tile, first_key);
  }

  /// It comes between the last tile and the results.
  NEREID_DEVICE void finish() {
    if constexpr (is_f32) compensated_.finish(softmaxes_[0], out_[0]);
  }

  [[nodiscard]] NEREID_DEVICE SoftmaxState state(int m, int row) const {
    return softmaxes_[m].state(row);
  }
  [[nodiscard]] NEREID_DEVICE const auto& accumulator(int m) const { return out_[m]; }

 private:
  NEREID_DEVICE QueryWords& query(int m, int step) {
    if constexpr (parks_queries) {
      return parked_->words[m][step][lane_index()];
    } else {
      return queries_[m][step];
    }
  }

  const ScoreParams& params_;
  ParkedQueries<M>* parked_;
  QueryWords queries_[M][query_word_count / 4];
  Scorer scorers_[M];
  Softmax softmaxes_[M];
  float out_[M][out_columns / 2] = {};
  CompensatedSum compensated_;
};

}  // namespace nereid::kernel
