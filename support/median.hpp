#pragma once

#include <algorithm>
#include <vector>

namespace nereid {

/// Of an even count, it is the greater of the middle two.
[[nodiscard]] inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

}  // namespace nereid
