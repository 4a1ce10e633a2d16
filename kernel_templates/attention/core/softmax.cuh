// The online softmax of the two rows of scores that a thread has a part in.
#pragma once

#include "kernel_templates/attention/core/shape.cuh"
#include "kernel_templates/common/warp.cuh"

namespace nereid::kernel {

/// Which of a thread's two rows holds this element of an accumulator.
constexpr int row_of(int element) { return element / 2 % 2; }

/// The column of this element, less `2 * (lane % 4)`.
constexpr int column_of(int element) { return element / 4 * 8 + element % 2; }

/// A probability is 2^((score - running max) * scale + probability_exponent). bf16 and f32 have the
/// range for tiny ones, with which a sum of values near the type's limit does not overflow.
constexpr bool tiny_probabilities = !hw::is_same<Operand, hw::f16>;
constexpr float probability_exponent = tiny_probabilities ? -24 : 0;
constexpr float unit_probability = tiny_probabilities ? 0x1p-24F : 1;

/// The greatest of a thread's part of a row, after `convert`. It keeps several chains of maxima,
/// since one would stall on its own results.
template <int N, class Convert, class Max>
NEREID_DEVICE auto row_top(const float (&scores)[N], int row, Convert convert, Max max) {
  constexpr int chain_count = 2;
  const auto at = [&](int index) { return convert(scores[index / 2 * 4 + 2 * row + index % 2]); };
  decltype(at(0)) chains[chain_count];
  NEREID_UNROLL
  for (int i = 0; i < N / 2; ++i)
    chains[i % chain_count] = i < chain_count ? at(i) : max(chains[i % chain_count], at(i));
  return max(chains[0], chains[1]);
}

/// Floats of one sign are in the order of their bits, and Hopper compares three integers at once.
/// As ints, the highest positive score wins; unsigned, the lowest negative one.
template <class Integer, int N>
NEREID_DEVICE Integer top_bits(const float (&scores)[N], int row) {
  return row_top(
      scores, row, [](float score) { return static_cast<Integer>(hw::bits_of(score)); },
      [](Integer a, Integer b) { return hw::max(a, b); });
}

/// The softmax denominator of some of a row's keys.
struct alignas(8) SoftmaxState {
  float running_max;  // A score near the largest, or -inf if no key was visible.
  float sum;

  /// What brings probabilities from this running max to a higher one.
  [[nodiscard]] NEREID_DEVICE float factor_to(float higher, float scale) const {
    return running_max == higher ? 1 : hw::exp2((running_max - higher) * scale);
  }
};

/// The running max is lazy: it moves only when a probability would pass 2^8. So most tiles need no
/// exchange between lanes, and leave the accumulator as it is.
class Softmax {
 public:
  /// Turns scores into probabilities. `scale` includes log2(e). If any lane vetoes, it returns
  /// false and leaves the sums alone. The veto shares the alarms' vote, as its own would stall.
  template <int N>
  NEREID_DEVICE bool to_probabilities(float (&scores)[N], float scale, bool veto) {
    const bool alarms[2] = {top_bits<int>(scores, 0) >= rows_[0].alarm,
                            top_bits<int>(scores, 1) >= rows_[1].alarm};
    moved_ = false;
    if (hw::any(alarms[0] || alarms[1] || veto)) {
      if (is_f32 && hw::any(veto)) return false;
      move_maxima(scores, scale);
    }
    exponentiate(scores, [&](float score, float offset) { return hw::fma(score, scale, offset); });
    return true;
  }

  /// The same for the scores tanh(products * factor), or it returns false and does nothing.
  ///
  /// The special-function unit has no time for a tanh beside each exponential. Where scores lie
  /// well below their cap, as most do, a cubic in the exponent comes within 7.5e-5 of each.
  template <int N>
  NEREID_DEVICE bool try_capped_probabilities(float (&products)[N], float factor, float scale) {
    constexpr float reach = 0.24F;
    const auto is_safe = [&](int row) {
      const float highest = hw::float_from_bits(top_bits<int>(products, row)) * factor;
      const float lowest = hw::float_from_bits(top_bits<u32>(products, row)) * factor;
      const int bits = static_cast<int>(hw::bits_of(hw::fmax(highest, 0)));
      return hw::fmax(hw::fabs(highest), hw::fabs(lowest)) <= reach && bits < rows_[row].alarm;
    };
    const bool safe[2] = {is_safe(0), is_safe(1)};
    if (hw::any(!safe[0] || !safe[1] || factor < 1e-10F || factor > 1e10F)) return false;

    const float linear = factor * scale;
    const float cubic = -0.327095F * factor * factor * linear;
    moved_ = false;
    exponentiate(products, [&](float product, float offset) {
      return hw::fma(product, hw::fma(product * product, cubic, linear), offset);
    });
    return true;
  }

  /// What `rescale` multiplies a row by.
  [[nodiscard]] NEREID_DEVICE float factor(int row) const { return moved_ ? rows_[row].factor : 1; }

  /// Brings what was accumulated before the last `to_probabilities` to that call's running max.
  template <int N>
  NEREID_DEVICE void rescale(float (&accumulator)[N]) const {
    if (!moved_) return;
    NEREID_UNROLL
    for (int i = 0; i < N; ++i) accumulator[i] *= rows_[row_of(i)].factor;
  }

  [[nodiscard]] NEREID_DEVICE SoftmaxState state(int row) const {
    return {rows_[row].state.running_max, quad_sum(rows_[row].state.sum)};
  }

  /// This thread's share of a row's denominator.
  NEREID_DEVICE float& own_sum(int row) { return rows_[row].state.sum; }

 private:
  static constexpr int always = -0x7fffffff - 1;

  struct Row {
    SoftmaxState state = {minus_infinity, 0};  // The sum is this thread's share.
    int alarm = always;  // The bits of a score from which the running max may have to move.
    float offset = 0;
    float factor = 1;
  };

  template <int N, class Exponent>
  NEREID_DEVICE void exponentiate(float (&scores)[N], Exponent exponent) {
    // One by one, small probabilities would be rounded away by more than f32 allows.
    float sums[2] = {is_f32 ? 0 : own_sum(0), is_f32 ? 0 : own_sum(1)};
    NEREID_UNROLL
    for (int i = 0; i < N; ++i) {
      scores[i] = hw::exp2(exponent(scores[i], rows_[row_of(i)].offset));
      sums[row_of(i)] += scores[i];
    }
    NEREID_UNROLL
    for (int row = 0; row < 2; ++row) own_sum(row) = is_f32 ? own_sum(row) + sums[row] : sums[row];
  }

  /// Folding a large running max into the offset would round away the differences that matter. Such
  /// a row has it subtracted exactly, from every tile.
  static NEREID_DEVICE bool is_large(float running_max, float scale) {
    return hw::fabs(running_max * scale) > (is_f32 ? 32 : 256);
  }

  /// A score above it moves the running max.
  static NEREID_DEVICE float limit_for(float running_max, float scale) {
    return is_large(running_max, scale) ? minus_infinity
                                        : hw::fma(8, hw::reciprocal(scale), running_max);
  }

  template <int N>
  NEREID_DEVICE void move_maxima(float (&scores)[N], float scale) {
    const auto top_of = [&](int row) {
      return row_top(
          scores, row, [](float score) { return score; },
          [](float a, float b) { return hw::fmax(a, b); });
    };
    const float tops[2] = {top_of(0), top_of(1)};
    const auto moves = [&](int row) {
      return tops[row] > limit_for(rows_[row].state.running_max, scale);
    };
    moved_ = hw::any(moves(0) || moves(1));
    if (!moved_) return;

    float shifts[2];
    NEREID_UNROLL
    for (int index = 0; index < 2; ++index) {
      Row& row = rows_[index];
      const float tile_top = quad_max(tops[index]);
      // Otherwise a row moves with its warp, which puts off the next move.
      const bool stays = INVARIANT && tile_top <= limit_for(row.state.running_max, scale);
      const float top = stays ? row.state.running_max : hw::fmax(row.state.running_max, tile_top);
      row.factor = row.state.factor_to(top, scale);
      row.state = {top, row.state.sum * row.factor};
      // An empty row takes 0, since -inf less -inf is NaN.
      const float running_max = top == minus_infinity ? 0 : top;
      shifts[index] = is_large(running_max, scale) ? running_max : 0;
      row.offset = hw::fma(shifts[index] - running_max, scale, probability_exponent);
      const float limit = limit_for(top, scale);
      row.alarm = limit > 0 ? static_cast<int>(hw::bits_of(limit)) : always;
    }
    if (hw::any(shifts[0] != 0 || shifts[1] != 0)) {
      NEREID_UNROLL
      for (int i = 0; i < N; ++i) scores[i] -= shifts[row_of(i)];
    }
  }

  Row rows_[2];
  bool moved_ = false;
};

/// Rounds an accumulator of probabilities into left operands, four registers for each 16 keys.
template <int N>
NEREID_DEVICE void pack_probabilities(u32 (&packed)[N], const float (&probabilities)[2 * N]) {
  NEREID_UNROLL
  for (int i = 0; i < N; ++i)
    packed[i] = hw::pack<Operand>(probabilities[2 * i], probabilities[2 * i + 1]);
}

}  // namespace nereid::kernel
