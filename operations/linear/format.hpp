// Chooses and checks the format of packed weights.
#pragma once

#include <span>
#include <vector>

#include "kernel_templates/linear/layout.h"
#include "nereid/linear.hpp"

namespace nereid {

/// A format, and the two tables that follow its strips.
struct Packing {
  PackedFormat format;
  std::vector<int> order;
  std::vector<int> groups;
};

void check_linear_sizes(std::int64_t inputs, std::int64_t outputs, int bits);

/// Takes from `given` all but the group size, the depth and whether it is reordered.
[[nodiscard]] Packing choose_packing(const PackedFormat& given, std::span<const int> g_idx);

/// These two check what they are given, since callers keep formats as plain numbers.
[[nodiscard]] kernel::PackedLayout layout_of(const PackedFormat& format);
[[nodiscard]] kernel::PackedLayout layout_of(const PackedWeights& weights);

}  // namespace nereid
