#include "nereid/chip.hpp"

#include <array>
#include <vector>

#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid {
namespace {

Chip common_model(std::string_view arch) {
  constexpr std::size_t kib = 1024;
  constexpr std::array<Chip, 10> models = {{
      {80, 163 * kib, 8, 108},   // A100
      {86, 99 * kib, 8, 82},     // RTX 3090
      {87, 163 * kib, 8, 16},    // Jetson AGX Orin
      {89, 99 * kib, 8, 128},    // RTX 4090
      {90, 227 * kib, 8, 132},   // H100 SXM and H200
      {100, 227 * kib, 8, 148},  // B200
      {103, 227 * kib, 8, 148},  // B300
      {110, 227 * kib, 8, 20},   // Jetson AGX Thor
      {120, 99 * kib, 8, 170},   // RTX 5090
      {121, 99 * kib, 8, 48},    // DGX Spark
  }};
  std::vector<std::string> known;
  for (const Chip& model : models) {
    known.push_back(model.arch());
    if (arch == known.back() || arch == fmt::format("sm_{}", model.capability)) return model;
  }
  fail(ErrorCode::unsupported, "architecture '{}' is none of {}", arch, fmt::join(known, ", "));
}

}  // namespace

Chip Chip::named(std::string_view arch) {
  constexpr int most_multiprocessors = 1024;
  const std::size_t colon = arch.find(':');
  Chip chip = common_model(arch.substr(0, colon));
  if (colon != std::string_view::npos)
    chip.multiprocessors = parse_integer<int>(arch.substr(colon + 1)).value_or(0);
  require(chip.multiprocessors >= 1 && chip.multiprocessors <= most_multiprocessors,
          "the count of multiprocessors must be from 1 to {}", most_multiprocessors);
  return chip;
}

std::string Chip::arch() const {
  return fmt::format("sm_{}{}", capability, has_wgmma() ? "a" : "");
}

}  // namespace nereid
