#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid {

/// The candidate tiles, for a key whose sizes are `rows`, `queries` and `keys`.
[[nodiscard]] std::vector<Estimate> flash_estimates(const Key& key, const Chip& chip,
                                                    const Occupancy& occupancy);

/// How many blocks share the keys of each tile of the tail wave. `is_even` says that the tiles have
/// about one length.
[[nodiscard]] int flash_splits(std::int64_t tiles, std::int64_t keys, bool is_even,
                               int multiprocessors);

[[nodiscard]] inline bool has_even_tiles(bool packed, bool causal, std::int64_t queries,
                                         std::int64_t keys) {
  return !packed && (!causal || keys >= 3 * queries);
}

}  // namespace nereid
