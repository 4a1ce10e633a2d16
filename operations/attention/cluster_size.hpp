#pragma once

#include <algorithm>
#include <cstdint>

#include "kernel_templates/attention/core/params.h"

namespace nereid {

/// A cluster lies within one group of multiprocessors. Most have 16 or 18, but one may have few.
constexpr int full_gpcs(int multiprocessors) { return std::max(multiprocessors / 18, 1); }
constexpr int small_gpc = 6;

/// The blocks of each of these clusters: as many as are wanted, while all have a multiprocessor.
inline int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors) {
  const std::int64_t room = std::min(multiprocessors, 16) /
                            hw::ceil_div<std::int64_t>(clusters, full_gpcs(multiprocessors));
  const std::int64_t room_in_pairs = 2 * clusters <= multiprocessors ? 2 : 1;
  return static_cast<int>(std::clamp<std::int64_t>(std::min(std::max(room, room_in_pairs), wanted),
                                                   1, kernel::most_cluster_blocks));
}

}  // namespace nereid
