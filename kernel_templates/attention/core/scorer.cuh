// Turns the products of queries and keys into scores, and a row's state into its final factor.
//
// Constants: SOFT_CAP, ALIBI, BIAS (and BIAS_DTYPE), MASK, SINKS, FUNCTION, and SCALE_FIRST
// (the scale is not a positive number that the softmax could apply).
#pragma once

#include "kernel_templates/attention/core/mask.cuh"
#include "kernel_templates/attention/core/softmax.cuh"
#include "kernel_templates/hw/memory.cuh"

namespace nereid::kernel {

/// Otherwise the softmax applies the scale, or the cap, at no cost.
constexpr bool scales_first = SCALE_FIRST || ALIBI || BIAS || UserFunction::has_score;

struct QueryRow {
  Sequence sequence;
  int head;
  int query;

  /// Rows past the sequence's end pad a tile.
  [[nodiscard]] NEREID_DEVICE bool exists() const { return query < sequence.queries; }
};

/// Where each row is in a tensor like q.
struct RowFinder {
  const Rows& rows;
  bool has_batch_axis;

  template <class T>
  [[nodiscard]] NEREID_DEVICE T* at(const QueryRow& row) const {
    return rows.row<T>(has_batch_axis ? row.sequence.index : 0, row.sequence.start + row.query,
                       row.head);
  }
};

NEREID_DEVICE float read(const AnyPerHead& from, int batch, int head) {
  if (from.type == AnyPerHead::Type::f32) return from.floats.at(batch, head);
  const auto bits = from.floats.at<hw::u16>(batch, head);
  return from.type == AnyPerHead::Type::f16 ? hw::widen(hw::f16{bits}) : hw::widen(hw::bf16{bits});
}

/// A negative scale would invert the masks, so it gives NaN.
NEREID_DEVICE float stored_scale(const PerHead& scales, const Sequence& sequence, int head) {
  if (kv_bytes != 1 || scales.data == nullptr) return 1;
  const float scale = scales.at(sequence.index, head / GROUP);
  return scale >= 0 ? scale : not_a_number;
}

/// What multiplies the products of any head in this head's group. It is never 0 where it meets
/// -inf.
NEREID_DEVICE float product_scale(const ScoreParams& params, const Sequence& sequence, int head) {
  const float scale = params.scale * stored_scale(params.q_scales, sequence, head) *
                      stored_scale(params.k_scales, sequence, head);
  return kv_bytes == 1 && !scales_first && scale < 1e-30F ? 1e-30F : scale;
}

/// What the softmax still has to multiply a score by, for natural exponentials.
NEREID_DEVICE float remaining_scale(const ScoreParams& params, const Sequence& sequence, int head) {
  if constexpr (scales_first) return 1;
  return SOFT_CAP ? params.soft_cap : product_scale(params, sequence, head);
}

/// Lengths are on the device, so only here can a bias or mask be found too small for them.
NEREID_DEVICE bool is_valid(const ScoreParams& params, const Sequence& sequence) {
  const auto covers = [&](const AnyTensor& tensor) {
    return sequence.queries <= tensor.sizes[2] && sequence.keys <= tensor.sizes[3];
  };
  return sequence.keys >= 0 && (!BIAS || covers(params.bias)) && (!MASK || covers(params.mask));
}

/// For the two rows that a thread has a part in, which share a KV head and the scales.
class Scorer {
 public:
  Scorer() = default;

  NEREID_DEVICE Scorer(const ScoreParams& params, const QueryRow& top, const QueryRow& bottom)
      : rows_{make_row(params, top), make_row(params, bottom)},
        product_scale_(product_scale(params, top.sequence, top.head)),
        softmax_scale_(remaining_scale(params, top.sequence, top.head) * log2_e) {
    if constexpr (WINDOW || UserFunction::has_range) {
      seen_by_warp_.begin = hw::warp_max(hw::max(rows_[0].keys.begin, rows_[1].keys.begin));
    }
    seen_by_warp_.end = hw::warp_min(hw::min(rows_[0].first_in_doubt(), rows_[1].first_in_doubt()));
  }

  /// Whether the top of either of the thread's rows, once scaled, is further than this from 0.
  template <int N>
  [[nodiscard]] NEREID_DEVICE bool is_above(const float (&products)[N], float size) const {
    const auto top = [&](int row) {
      return hw::fabs(hw::float_from_bits(top_bits<int>(products, row)));
    };
    return hw::fmax(top(0), top(1)) * hw::fabs(product_scale_) > size;
  }

  /// No row of the warp sees a key from this one on.
  [[nodiscard]] NEREID_DEVICE int end_of_keys() const {
    return hw::warp_max(hw::max(rows_[0].keys.end, rows_[1].keys.end));
  }

  /// Whether the range of one of the thread's rows has any of these keys.
  [[nodiscard]] NEREID_DEVICE bool reaches(int row, int first_key, int width) const {
    return touches(rows_[row].keys, first_key, width);
  }

  /// The bias and the mask are read where the softmax waits for them, so they are asked for early.
  template <int Width>
  NEREID_DEVICE void prefetch(const ScoreParams& params, int first_key) const {
    const auto sectors = [&](const auto* data, const AnyTensor& tensor, const Row& row) {
      constexpr int per_sector = 32 / sizeof(*data);
      NEREID_UNROLL
      for (int first = 0; first < Width; first += 4 * per_sector) {
        const int key = first_key + hw::min(first + lane_index() % 4 * per_sector, Width - 1);
        if (tensor.strides[3] == 1 && key < row.keys.end) hw::prefetch_to_l1(data + key);
      }
    };
    NEREID_UNROLL
    for (const Row& row : rows_) {
      if constexpr (BIAS) sectors(row.bias, params.bias, row);
      if constexpr (MASK) sectors(row.mask, params.mask, row);
    }
  }

  /// Turns a tile of products into probabilities, unless a lane vetoes it, which is for f32 alone.
  template <int N>
  NEREID_DEVICE bool to_probabilities(const ScoreParams& params, Softmax& softmax,
                                      float (&products)[N], int first_key,
                                      bool veto = false) const {
    const bool is_interior =
        first_key >= seen_by_warp_.begin && first_key + 2 * N <= seen_by_warp_.end;
    if constexpr (only_caps) {
      if (is_interior &&
          softmax.try_capped_probabilities(products, cap_factor(params), softmax_scale_))
        return true;
    }
    apply(params, products, first_key, is_interior);
    return softmax.to_probabilities(products, softmax_scale_, veto);
  }

 private:
  /// Whether a tile may take the cubic, which is for its whole warp to decide.
  static constexpr bool only_caps =
      SOFT_CAP && !is_f32 && !scales_first && !MASK && FUNCTION == 0 && !INVARIANT;

  [[nodiscard]] NEREID_DEVICE float cap_factor(const ScoreParams& params) const {
    // Finite, so that a product of 0 stays 0.
    return hw::max(hw::min(product_scale_ * hw::reciprocal(params.soft_cap), 1e38F), -1e38F);
  }

  /// A mask selects -inf rather than adding it, so that NaN in a hidden key does no harm.
  template <int N>
  NEREID_DEVICE void apply(const ScoreParams& params, float (&scores)[N], int first_key,
                           bool is_interior) const {
    const int first_own = first_key + lane_index() % 4 * 2;
    const bool dense =
        (!BIAS || params.bias.strides[3] == 1) && (!MASK || params.mask.strides[3] == 1);
    constexpr bool has_plain_form = BIAS || MASK || (TREE && (ALIBI || FUNCTION != 0));
    if (has_plain_form && is_interior && dense) return score_all<true>(params, scores, first_own);
    score_all<false>(params, scores, first_own);
    if (is_interior) return;
    NEREID_UNROLL
    for (int i = 0; i < N; ++i) {
      const Row& row = rows_[row_of(i)];
      const bool before =
          (WINDOW || UserFunction::has_range) && column_of(i) < row.keys.begin - first_own;
      const bool after = column_of(i) >= row.keys.end - first_own;
      if (before || after || row.branch.hides(first_own + column_of(i))) scores[i] = minus_infinity;
    }
  }
  struct Row {
    QueryRow id;
    KeyRange keys;
    float slope;
    const BIAS_DTYPE* bias;
    const hw::boolean* mask;
    Branch branch;

    [[nodiscard]] NEREID_DEVICE int first_in_doubt() const {
      return TREE && branch.hidden != 0 ? hw::min(branch.root, keys.end) : keys.end;
    }
  };

  template <class T>
  static NEREID_DEVICE const T* row_in(const AnyTensor& tensor, const QueryRow& id) {
    return static_cast<const T*>(tensor.data) + id.sequence.index * tensor.strides[0] +
           id.head * tensor.strides[1] + id.query * tensor.strides[2];
  }

  /// A row past the sequence's end is a copy of the last, and so reads only what exists.
  static NEREID_DEVICE Row make_row(const ScoreParams& params, QueryRow id) {
    const Sequence& sequence = id.sequence;
    id.query = hw::min(id.query, sequence.queries - 1);
    KeyRange keys = visible_keys(params, sequence, id.query);
    if ((BIAS || MASK) && !is_valid(params, sequence)) keys.end = 0;
    return {id,
            keys,
            ALIBI ? read(params.slopes, sequence.index, id.head) : 0,
            BIAS ? row_in<BIAS_DTYPE>(params.bias, id) : nullptr,
            MASK ? row_in<hw::boolean>(params.mask, id) : nullptr,
            Branch::of(params, sequence, id.query)};
  }

  /// If `Plain`, every key is in the bias and the mask, next to the one before, and none is a
  /// draft. That saves most of the work.
  template <bool Plain, int N>
  NEREID_DEVICE void score_all(const ScoreParams& params, float (&scores)[N], int first_key) const {
    NEREID_UNROLL
    for (int i = 0; i < N; ++i)
      scores[i] = score<Plain>(params, scores[i], rows_[row_of(i)], first_key, column_of(i));
  }

  template <bool Plain>
  [[nodiscard]] NEREID_DEVICE float score(const ScoreParams& params, float value, const Row& row,
                                          int first_key, int column) const {
    const int key = first_key + column;
    const auto element = [&](const auto* data, const AnyTensor& tensor) {
      return Plain ? (data + first_key)[column] : data[key * tensor.strides[3]];
    };
    if constexpr (SOFT_CAP) {
      value *= cap_factor(params);
      value = is_f32 ? tanhf(value) : hw::rough_tanh(value);
    }
    if constexpr (scales_first) value *= SOFT_CAP ? params.soft_cap : product_scale_;
    const int position = row.branch.position_of(row.id.sequence.position_of(row.id.query));
    const int key_position = Plain ? key : row.branch.position_of(key);
    if constexpr (ALIBI) {
      // One conversion serves the row, since conversions share the unit that does exponentials.
      const float distance =
          TREE && !Plain ? static_cast<float>(position - key_position)
                         : static_cast<float>(position - first_key) - static_cast<float>(column);
      value = hw::fma(-row.slope, hw::fabs(distance), value);
    }
    const bool exists = Plain || key < row.keys.end;
    if (BIAS && exists) value += hw::widen(element(row.bias, params.bias));
    const UserFunction function = function_for(params, row.id.sequence, row.id.query, position);
    value = function.score(row.id.head, key_position, value);
    if (!function.mask(row.id.head, key_position)) value = minus_infinity;
    if (MASK && exists && element(row.mask, params.mask) == 0) value = minus_infinity;
    return value;
  }

  Row rows_[2];
  KeyRange seen_by_warp_ = {0, 0};  // Tiles within it need no mask.
  float product_scale_;
  float softmax_scale_;
};

/// How a row ends, once the state of all its keys is known.
struct RowEnd {
  float factor;  // From the accumulator to the output.
  float lse;
  bool is_zero;  // The row saw no key, and its accumulator may hold anything.

  NEREID_DEVICE RowEnd(const ScoreParams& params, const QueryRow& row, SoftmaxState state) {
    const auto& [sequence, head, query] = row;
    if (!is_valid(params, sequence)) state.sum = not_a_number;
    is_zero = state.sum == 0;
    factor = hw::reciprocal(state.sum) * stored_scale(params.v_scales, sequence, head);
    lse = hw::fma(state.running_max, remaining_scale(params, sequence, head),
                  hw::log2(state.sum * (1 / unit_probability)) * ln_2);
    if constexpr (SINKS) {
      const float sink = read(params.sinks, 0, head);
      const float top = hw::fmax(lse, sink);
      if (top == minus_infinity) return;
      const float keys = hw::exp2((lse - top) * log2_e);
      const float all = keys + (sink == top ? 1 : hw::exp2((sink - top) * log2_e));
      factor *= keys * hw::reciprocal(all);
      lse = hw::fma(hw::log2(all), ln_2, top);
    }
  }

  /// The probabilities are rounded but their sum is not, so a mean of values at the dtype's limit
  /// can come out just past it. `top` is the largest magnitude among what the caller will finish.
  NEREID_DEVICE void keep_finite(float top) {
    constexpr float widest = is_f32 ? 0x1.fffffp127F : 0x1.fep127F;
    constexpr float most = hw::is_same<OUT_DTYPE, hw::f16> ? 65504 : widest;
    const float excess = top * (factor / 4) * (4 / most);
    if (excess > 1 && excess < 1.01F) factor *= hw::reciprocal(excess);
  }

  [[nodiscard]] NEREID_DEVICE float finish(float accumulated) const {
    return is_zero ? 0 : accumulated * factor;
  }
};

}  // namespace nereid::kernel
