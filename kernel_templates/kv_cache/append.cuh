// Writes a step's new tokens in a launch of their own, one to a block.
//
// Constants: those of new_tokens.cuh.
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/kv_cache/new_tokens.cuh"

namespace nereid::kernel {

NEREID_KERNEL(nereid_cache_append, mover_threads, 1, CacheAppendParams) {
  follow_prior_grid();
  write_new_token(params.pool, params.batch, params.tokens, blockIdx.x);
}

}  // namespace nereid::kernel
