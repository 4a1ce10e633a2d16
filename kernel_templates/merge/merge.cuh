// Merges finished attention results by their log-sum-exps.
//
// Constants: DTYPE, OUT_DTYPE, DIM, VECTOR (elements per access) and NUM_WARPS.
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/math.cuh"
#include "kernel_templates/merge/params.h"

namespace nereid::kernel {

constexpr int threads = 32 * NUM_WARPS;
constexpr int lanes = lanes_per_merged_row(DIM, VECTOR);

struct RowPlace {
  u32 batch;
  u32 token;
  u32 head;

  [[nodiscard]] NEREID_DEVICE float& lse(const MergedPart& part) const {
    return *part.lse.row<float>(batch, token, head);
  }

  template <class T>
  [[nodiscard]] NEREID_DEVICE hw::Vector<T, VECTOR>& elements(const MergedPart& part,
                                                              int column) const {
    T* at =
        part.out.row<T>(batch, token, head) + column * (VECTOR == 1 ? part.out.element_stride : 1);
    return *reinterpret_cast<hw::Vector<T, VECTOR>*>(at);
  }
};

/// Some columns of a row, over the parts so far.
class RunningMerge {
 public:
  /// It fetches this many parts before it uses one, so that their latencies overlap.
  static constexpr int batch = 4;

  NEREID_DEVICE void add(const MergeParams& params, const RowPlace& row, int column, int first) {
    float lses[batch];
    hw::Vector<DTYPE, VECTOR> outs[batch];
    const float old_top = top_;
    NEREID_UNROLL
    for (int i = 0; i < batch; ++i) {
      lses[i] = minus_infinity;
      if (first + i >= params.count) continue;
      lses[i] = row.lse(params.parts[first + i]);
      outs[i] = row.elements<DTYPE>(params.parts[first + i], column);
    }
    NEREID_UNROLL
    for (float& lse : lses) {
      if (lse == -minus_infinity) lse = minus_infinity;  // So FlashAttention 2 marks an empty part.
      top_ = hw::fmax(top_, lse);
    }

    // The means are kept, not the sums, which values near the dtype's limit would overflow.
    const float kept = total_ * weight_of(old_top);
    total_ = kept;
    NEREID_UNROLL
    for (const float lse : lses) total_ += weight_of(lse);
    const float per_weight = total_ == 0 ? 0 : hw::reciprocal(total_);
    NEREID_UNROLL
    for (float& mean : means_) mean = kept == 0 ? 0 : mean * (kept * per_weight);
    NEREID_UNROLL
    for (int i = 0; i < batch; ++i) {
      const float weight = weight_of(lses[i]);
      if (weight == 0) continue;  // A part that saw no key may hold anything.
      NEREID_UNROLL
      for (int j = 0; j < VECTOR; ++j)
        means_[j] = hw::fma(hw::widen(outs[i].at[j]), weight * per_weight, means_[j]);
    }
  }

  [[nodiscard]] NEREID_DEVICE hw::Vector<OUT_DTYPE, VECTOR> out() const {
    hw::Vector<OUT_DTYPE, VECTOR> narrowed;
    NEREID_UNROLL
    for (int j = 0; j < VECTOR; ++j) narrowed.at[j] = hw::narrow<OUT_DTYPE>(means_[j]);
    return narrowed;
  }

  [[nodiscard]] NEREID_DEVICE float lse() const { return hw::fma(hw::log2(total_), ln_2, top_); }

 private:
  [[nodiscard]] NEREID_DEVICE float weight_of(float lse) const {
    return lse == minus_infinity ? 0 : hw::exp2((lse - top_) * log2_e);
  }

  float top_ = minus_infinity;
  float total_ = 0;
  float means_[VECTOR] = {};
};

/// Writes a row's output. Its first lane also gives the log-sum-exp.
NEREID_DEVICE float merge_row(const MergeParams& params, const RowPlace& row) {
  float lse = 0;
  for (int column = static_cast<int>(threadIdx.x) % lanes * VECTOR; column < DIM;
       column += lanes * VECTOR) {
    RunningMerge merged;
    NEREID_NO_UNROLL
    for (int first = 0; first < params.count; first += RunningMerge::batch)
      merged.add(params, row, column, first);
    row.elements<OUT_DTYPE>(params.result, column) = merged.out();
    lse = merged.lse();
  }
  return lse;
}

NEREID_KERNEL(nereid_merge, threads, 1, MergeParams) {
  const u32 flat = blockIdx.x * (threads / lanes) + threadIdx.x / lanes;
  const u32 flat_token = flat / params.heads;
  const RowPlace row = {flat_token / params.tokens, flat_token % params.tokens,
                        flat % params.heads};
  follow_prior_grid();

  const bool exists = flat < params.rows;
  const float lse = exists ? merge_row(params, row) : 0;
  hw::sync_warp();  // The result may be one of the parts, which the row's other lanes still read.
  if (exists && threadIdx.x % lanes == 0 && params.result.lse.data != nullptr)
    row.lse(params.result) = lse;
}

}  // namespace nereid::kernel
