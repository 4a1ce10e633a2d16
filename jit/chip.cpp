#include "nereid/chip.hpp"

#include <array>
#include <vector>

#include "jit/chip_model.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid {
namespace {

jit::ChipModel common_model(std::string_view arch) {
  constexpr std::size_t kib = 1024;
  constexpr std::array<jit::ChipModel, 10> models = {{
      {{80, 163 * kib}, 108},   // A100
      {{86, 99 * kib}, 82},     // RTX 3090
      {{87, 163 * kib}, 16},    // Jetson AGX Orin
      {{89, 99 * kib}, 128},    // RTX 4090
      {{90, 227 * kib}, 132},   // H100 SXM and H200
      {{100, 227 * kib}, 148},  // B200
      {{103, 227 * kib}, 148},  // B300
      {{110, 227 * kib}, 20},   // Jetson AGX Thor
      {{120, 99 * kib}, 170},   // RTX 5090
      {{121, 99 * kib}, 48},    // DGX Spark
  }};
  std::vector<std::string> known;
  for (const jit::ChipModel& model : models) {
    known.push_back(model.chip.arch());
    if (arch == known.back() || arch == fmt::format("sm_{}", model.chip.capability)) return model;
  }
  fail(ErrorCode::unsupported, "architecture '{}' is none of {}", arch, fmt::join(known, ", "));
}

}  // namespace

Chip Chip::named(std::string_view arch) { return common_model(arch).chip; }

std::string Chip::arch() const {
  return fmt::format("sm_{}{}", capability, has_wgmma() ? "a" : "");
}

jit::ChipModel jit::ChipModel::parse(std::string_view text) {
  try {
    const std::size_t colon = text.find(':');
    ChipModel model = common_model(text.substr(0, colon));
    if (colon != std::string_view::npos)
      model.multiprocessors = parse_integer<int>(text.substr(colon + 1)).value_or(0);
    require(model.multiprocessors >= 1 && model.multiprocessors <= most_multiprocessors,
            "the count of multiprocessors must be from 1 to {}", most_multiprocessors);
    return model;
  } catch (const Error& error) {
    fail(ErrorCode::invalid_argument,
         "NEREID_INTERPRET_CHIP (interpret_chip) is {:?}, and {}. Write it as sm_89 or sm_89:128",
         text, error.what());
  }
}

}  // namespace nereid
