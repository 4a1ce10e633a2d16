#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "nereid/export.h"

namespace nereid {

/// What a kernel may assume of a GPU architecture. It is known without a GPU.
struct NEREID_API Chip {
  int capability = 0;            ///< 90 for compute capability 9.0.
  std::size_t shared_bytes = 0;  ///< The most shared memory that one block may have.
  int largest_cluster = 8;       ///< In blocks, if it has clusters. A part of a GPU may have less.
  int multiprocessors = 1;       ///< That a call may fill.

  /// From a name such as "sm_80" or "sm_90a". It has the multiprocessors of a common GPU of that
  /// kind, unless the name gives a count, as "sm_89:60" does.
  [[nodiscard]] static Chip named(std::string_view arch);

  [[nodiscard]] std::string arch() const;
  [[nodiscard]] bool has_clusters() const { return capability >= 90; }
  [[nodiscard]] bool has_tma() const { return capability >= 90; }
  [[nodiscard]] bool has_wgmma() const { return capability == 90; }
  bool operator==(const Chip&) const = default;
};

}  // namespace nereid
