// Copies the keys and values of new tokens into their slots of the pool, one token to a block.
//
// Constants: DTYPE, HEAD_DIM, KV_HEADS, PAGE_SIZE, VECTOR (elements per access), NUM_WARPS.
#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/paged/params.h"

namespace nereid::kernel {

constexpr u32 threads = 32 * NUM_WARPS;

using Elements = hw::Vector<DTYPE, VECTOR>;

NEREID_KERNEL(nereid_append, threads, 1, AppendParams) {
  hw::release_next_grid();
  const u32 batch = blockIdx.x / params.tokens;
  const u32 token = blockIdx.x % params.tokens;
  hw::wait_for_prior_grid();

  const i64 slot = params.slots.at(batch, token);
  if (slot < 0) return;
  const i64 page = slot / PAGE_SIZE;
  if (page >= params.pool.pages) {
    params.faults->slot = 1;
    return;
  }
  for (u32 at = threadIdx.x * VECTOR; at < KV_HEADS * HEAD_DIM; at += threads * VECTOR) {
    const auto elements = [&](const Rows& rows, i64 outer, i64 inner) {
      return reinterpret_cast<Elements*>(rows.row<DTYPE>(outer, inner, at / HEAD_DIM) +
                                         at % HEAD_DIM);
    };
    const Elements key = *elements(params.k, batch, token);
    const Elements value = *elements(params.v, batch, token);
    *elements(params.pool.k, page, slot % PAGE_SIZE) = key;
    *elements(params.pool.v, page, slot % PAGE_SIZE) = value;
  }
}

}  // namespace nereid::kernel
