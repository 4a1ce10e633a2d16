#include "operations/linear/format.hpp"

#include <algorithm>

#include "operations/arguments.hpp"

namespace nereid {
namespace {

constexpr int least_group_size = 32;
constexpr int most_features = 1 << 19;

int chunk_depth_of(int bits) { return kernel::ChunkFormat{bits, least_group_size, false}.depth(); }

/// Where each group starts, and then the depth. One with no inputs gets room too, so that unpacking
/// finds its scales.
std::vector<int> group_starts(std::span<const int> counts, int group_size) {
  std::vector<int> starts = {0};
  for (const int& count : counts) {
    const int step = &count == &counts.back() ? least_group_size : group_size;
    starts.push_back(starts.back() + hw::round_up(std::max(count, 1), step));
  }
  return starts;
}

}  // namespace

void check_linear_sizes(std::int64_t inputs, std::int64_t outputs, int bits) {
  require_supported(bits == 2 || bits == 4 || bits == 8,
                    "weights must have 2, 4 or 8 bits, but these have {} bits", bits);
  const auto fits = [](std::int64_t size) {
    return size > 0 && size <= most_features && size % least_group_size == 0;
  };
  require_supported(fits(inputs) && fits(outputs),
                    "inputs and outputs must be multiples of 32 up to {}, but are {} and {}",
                    most_features, inputs, outputs);
}

Packing choose_packing(const PackedFormat& given, std::span<const int> g_idx) {
  require(given.groups >= 1 && given.groups <= given.inputs, "there must be 1 to {} groups, not {}",
          given.inputs, given.groups);
  std::vector<int> counts(given.groups);
  for (int input = 0; const int group : g_idx) {
    require(group >= 0 && group < given.groups, "g_idx[{}] is {}, but there are {} groups", input++,
            group, given.groups);
    ++counts[group];
  }
  // The largest size that pads no more than the least does.
  std::vector<int> starts = group_starts(counts, least_group_size);
  int size = chunk_depth_of(given.bits);
  while (group_starts(counts, size) != starts) size /= 2;

  const int depth = starts.back();
  Packing packing = {given, std::vector(depth, -1), {}};
  for (int group = 0; group < given.groups; ++group)
    packing.groups.resize(hw::ceil_div(starts[group + 1], size), group);
  for (int input = 0; const int group : g_idx) packing.order[starts[group]++] = input++;
  const bool is_reordered = depth != given.inputs || !std::ranges::is_sorted(g_idx);
  if (!is_reordered) packing.order.clear();
  packing.format.group_size = size;
  packing.format.depth = depth;
  packing.format.reordered = is_reordered ? 1 : 0;
  return packing;
}

kernel::PackedLayout layout_of(const PackedFormat& format) {
  const auto& [inputs, outputs, bits, groups, size, depth, reordered, zero, zero_offset] = format;
  check_linear_sizes(inputs, outputs, bits);
  require(groups >= 1 && groups <= inputs && size >= least_group_size &&
              chunk_depth_of(bits) % size == 0 && depth % least_group_size == 0 &&
              depth >= inputs && depth <= inputs * (reordered != 0 ? 2 * least_group_size : 1) &&
              zero >= -1 && zero < 1 << bits && (zero_offset == 0 || zero_offset == 1),
          "the weights' format is not one that packed_format gave");
  return {{bits, size, zero < 0}, depth, outputs, reordered != 0};
}

kernel::PackedLayout layout_of(const PackedWeights& weights) {
  const kernel::PackedLayout layout = layout_of(weights.format);
  constexpr std::string_view name = "the packed weights' data";
  Argument(name, weights.data)
      .has_shape("[packed bytes]", {layout.bytes()})
      .has_dtype({Dtype::i8})
      .has_contiguous_rows();
  require(address_of(weights.data) % 16 == 0, "{} must be aligned to 16 bytes", name);
  return layout;
}

std::size_t packed_bytes(const PackedFormat& format) { return layout_of(format).bytes(); }

}  // namespace nereid
