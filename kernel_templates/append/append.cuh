// Writes new tokens to the pool, one to a block.
//
// Constants: those of token.cuh.
#include "kernel_templates/append/token.cuh"
#include "kernel_templates/common/grid.cuh"

namespace nereid::kernel {

NEREID_KERNEL(nereid_append, append_threads, 1, TokenParams) {
  Angles angles;
  if constexpr (has_rotary) angles.take_pairs(params.tokens.angles, 0);
  write_token(params, Token(params, blockIdx.x), angles, [] { follow_prior_grid(); });
}

}  // namespace nereid::kernel
