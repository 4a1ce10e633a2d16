// Copies x into the order of the packed weights, with zeros for their padding.
//
// Constants: STAGED (rows are aligned and fit shared memory, where scattered reads are quicker).
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/linear/params.h"

namespace nereid::kernel {

constexpr int vector_size = gather_vector_size;

/// The grid is [rows, parts of a row].
NEREID_KERNEL(nereid_linear_gather, gather_threads, 1, GatherParams) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto depth_of = [&](int vector) {
    const int part = static_cast<int>(blockIdx.y) * gather_vectors + vector;
    return (part * gather_threads + thread) * vector_size;
  };
  NEREID_UNROLL
  for (int vector = 0; vector < gather_vectors; ++vector) {
    if (params.order != nullptr && depth_of(vector) < params.depth)
      hw::prefetch_to_l2(params.order + depth_of(vector));
  }
  follow_prior_grid();

  hw::Vector<int, 4> sources[gather_vectors][2];
  NEREID_UNROLL
  for (int i = 0; i < 2 * gather_vectors; ++i) {
    const int depth = depth_of(i / 2) + i % 2 * 4;
    sources[i / 2][i % 2] = {{depth, depth + 1, depth + 2, depth + 3}};
    if (params.order != nullptr && depth < params.depth)
      sources[i / 2][i % 2] = *reinterpret_cast<const hw::Vector<int, 4>*>(params.order + depth);
  }
  const hw::u16* row = params.x + blockIdx.x * params.row_stride;
  if constexpr (STAGED) {
    hw::u16* staged = &hw::shared_memory<hw::u16>();
    for (int input = thread * vector_size; input < params.inputs;
         input += gather_threads * vector_size)
      hw::copy_async(hw::shared_address(staged + input), row + input, true);
    hw::commit_copies();
    hw::wait_for_copies<0>();
    hw::sync_block();
    row = staged;
  }
  NEREID_UNROLL
  for (int vector = 0; vector < gather_vectors; ++vector) {
    if (depth_of(vector) >= params.depth) break;
    hw::Vector<hw::u16, vector_size> values = {};
    NEREID_UNROLL
    for (int i = 0; i < vector_size; ++i) {
      const u32 input = sources[vector][i / 4].at[i % 4];
      if (input < static_cast<u32>(params.inputs))
        values.at[i] = row[STAGED ? input : input * params.element_stride];
    }
    *reinterpret_cast<decltype(values)*>(params.gathered + i64{blockIdx.x} * params.depth +
                                         depth_of(vector)) = values;
  }
}

}  // namespace nereid::kernel
