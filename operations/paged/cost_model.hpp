#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid {

/// The candidate tiles, for a key whose sizes are `heads` and `keys`.
[[nodiscard]] std::vector<Estimate> paged_estimates(const Key& key, const Chip& chip,
                                                    const Occupancy& occupancy);

/// The largest clusters of which each query tile can have one.
[[nodiscard]] int decode_cluster_blocks(std::int64_t query_tiles, const Selection& selection);

}  // namespace nereid
