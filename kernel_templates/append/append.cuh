// Copies the keys and values of new tokens into their slots of the pool, one token to a block.
//
// Constants: KV_DTYPE, HEAD_DIM, VALUE_DIM, KV_HEADS, PAGE_SIZE, VECTOR (elements per access) and
// NUM_WARPS.
#include "kernel_templates/append/params.h"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

constexpr u32 threads = 32 * NUM_WARPS;

using Elements = hw::Vector<KV_DTYPE, VECTOR>;

/// Element `at` of a token's heads, which are `dim` wide.
NEREID_DEVICE Elements& elements(const Rows& rows, i64 outer, i64 inner, u32 dim, u32 at) {
  return *reinterpret_cast<Elements*>(rows.row<KV_DTYPE>(outer, inner, at / dim) +
                                      at % dim * (VECTOR == 1 ? rows.element_stride : 1));
}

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
  for (u32 at = threadIdx.x * VECTOR; at < KV_HEADS * hw::max(HEAD_DIM, VALUE_DIM);
       at += threads * VECTOR) {
    const bool in_keys = at < KV_HEADS * HEAD_DIM;
    const bool in_values = at < KV_HEADS * VALUE_DIM;
    Elements key = {};
    Elements value = {};
    if (in_keys) key = elements(params.k, batch, token, HEAD_DIM, at);
    if (in_values) value = elements(params.v, batch, token, VALUE_DIM, at);
    if (in_keys) elements(params.pool.k, page, slot % PAGE_SIZE, HEAD_DIM, at) = key;
    if (in_values) elements(params.pool.v, page, slot % PAGE_SIZE, VALUE_DIM, at) = value;
  }
}

}  // namespace nereid::kernel
