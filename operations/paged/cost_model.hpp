#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid {

/// The candidate tiles, for a key whose sizes are `heads` and `keys`.
[[nodiscard]] std::vector<Estimate> paged_estimates(const Key& key, const Chip& chip,
                                                    const Occupancy& occupancy);

/// How many blocks of a cluster split the keys of each query tile.
[[nodiscard]] int decode_splits(std::int64_t query_tiles, std::int64_t keys, int width, int warps,
                                int multiprocessors);

}  // namespace nereid
