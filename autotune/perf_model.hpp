// Defaults by a definition's `perf_model`.
#pragma once

#include <deque>
#include <mutex>

#include "nereid/jit_kernel.hpp"

namespace nereid::autotune {

/// The estimates that are quickest somewhere among the sizes of one key. Calls choose only among
/// these, so a large call has nothing to choose, and `prepare` loads no kernel in vain.
struct Shortlist {
  Shortlist() = default;
  Shortlist(const std::vector<Estimate>& all, const Key& key);

  [[nodiscard]] std::size_t quickest(const Key::ExactSizes& sizes) const;

  std::vector<const Estimate*> estimates;
};

class Estimates {
 public:
  /// They last as long as this does.
  const std::vector<Estimate>& of(const Key& key, const Chip& chip,
                                  const std::function<std::vector<Estimate>()>& make);

 private:
  std::mutex mutex_;
  std::deque<std::tuple<Key, Chip, std::vector<Estimate>>> known_;
};

}  // namespace nereid::autotune
