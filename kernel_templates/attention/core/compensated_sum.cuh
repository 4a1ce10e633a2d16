// Keeps the error of f32 attention from growing with the number of keys.
#pragma once

#include "kernel_templates/attention/core/scorer.cuh"

namespace nereid::kernel {

/// After one dominant key, each further tile may add less than the last bit of the sums. So every
/// so often they move to local memory, and leave behind only what that addition rounds off.
class CompensatedSum {
 public:
  using Accumulator = float[out_columns / 2];

  NEREID_DEVICE void after_tile(Softmax& softmax, Accumulator& out, const Scorer& scorer,
                                int first_key, int width) {
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row) factors_[row] *= softmax.factor(row);
    NEREID_UNROLL
    for (int counter = 0; counter < counters; ++counter) {
      if (INVARIANT && !scorer.reaches(counter, first_key, width)) continue;
      if (++tiles_[counter] % period != 0) continue;
      for_each_sum(counter, softmax, out, [&](float& sum, volatile float& total, float factor) {
        const float before = tiles_[counter] == period ? 0 : total * factor;
        const float after = before + sum;
        sum -= after - before;
        total = after;
      });
      factors_[counter] = factors_[INVARIANT ? counter : 1] = 1;
    }
  }

  /// Brings the totals back.
  NEREID_DEVICE void finish(Softmax& softmax, Accumulator& out) {
    NEREID_UNROLL
    for (int counter = 0; counter < counters; ++counter) {
      if (tiles_[counter] < period) continue;
      for_each_sum(counter, softmax, out, [](float& sum, volatile float& total, float factor) {
        sum = hw::fma(total, factor, sum);
      });
    }
  }

 private:
  /// In tiles. Each loses 2^-24 of a sum at most.
  static constexpr u32 period = 32;
  /// A warp's tiles depend on all its rows. So under INVARIANT each row counts those in its range.
  static constexpr int counters = INVARIANT ? 2 : 1;

  /// Of the rows that go by this counter.
  template <class Visit>
  NEREID_DEVICE void for_each_sum(int counter, Softmax& softmax, Accumulator& out, Visit visit) {
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) {
      if (row_of(i) % counters == counter) visit(out[i], totals_[i], factors_[row_of(i)]);
    }
    NEREID_UNROLL
    for (int row = counter; row < 2; row += counters)
      visit(softmax.own_sum(row), totals_[out_columns / 2 + row], factors_[row]);
  }

  u32 tiles_[counters] = {};
  float factors_[2] = {1, 1};  // From the totals' running max to the softmax's.
  volatile float totals_[is_f32 ? out_columns / 2 + 2 : 1];
};

}  // namespace nereid::kernel
