// Merges finished attention results by their log-sum-exps.
//
// Constants: DTYPE, OUT_DTYPE, DIM, VECTOR (elements per access) and NUM_WARPS.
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

/// Writes a row's output, and gives its log-sum-exp.
NEREID_DEVICE float merge_row(const MergeParams& params, const RowPlace& row) {
  float top = minus_infinity;
  for (int i = 0; i < params.count; ++i) top = hw::fmax(top, row.lse(params.parts[i]));
  const auto weight_of = [&](int i) {
    const float lse = row.lse(params.parts[i]);
    return lse == minus_infinity ? 0 : hw::exp2((lse - top) * log2_e);
  };
  float total = 0;
  for (int i = 0; i < params.count; ++i) total += weight_of(i);

  for (int column = static_cast<int>(threadIdx.x) % lanes * VECTOR; column < DIM;
       column += lanes * VECTOR) {
    float sums[VECTOR] = {};
    for (int i = 0; i < params.count; ++i) {
      const hw::Vector<DTYPE, VECTOR> part = row.elements<DTYPE>(params.parts[i], column);
      const float weight = weight_of(i);
      if (weight == 0) continue;  // A part that saw no key may hold anything.
      NEREID_UNROLL
      for (int j = 0; j < VECTOR; ++j)
        sums[j] = hw::fma(hw::widen(part.at[j]), weight * hw::reciprocal(total), sums[j]);
    }
    hw::Vector<OUT_DTYPE, VECTOR> merged;
    NEREID_UNROLL
    for (int j = 0; j < VECTOR; ++j) merged.at[j] = hw::narrow<OUT_DTYPE>(sums[j]);
    row.elements<OUT_DTYPE>(params.result, column) = merged;
  }
  return hw::fma(hw::log2(total), ln_2, top);
}

NEREID_KERNEL(nereid_merge, threads, 1, MergeParams) {
  hw::release_next_grid();
  const u32 flat = blockIdx.x * (threads / lanes) + threadIdx.x / lanes;
  const u32 flat_token = flat / params.heads;
  const RowPlace row = {flat_token / params.tokens, flat_token % params.tokens,
                        flat % params.heads};
  hw::wait_for_prior_grid();

  const bool exists = flat < params.rows;
  const float lse = exists ? merge_row(params, row) : 0;
  hw::sync_warp();  // The result may be one of the parts, which the row's other lanes still read.
  if (exists && threadIdx.x % lanes == 0 && params.result.lse.data != nullptr)
    row.lse(params.result) = lse;
}

}  // namespace nereid::kernel
