#include "nereid/chip.hpp"

#include <array>
#include <vector>

#include "support/fail.hpp"

namespace nereid {

Chip Chip::named(std::string_view arch) {
  constexpr std::size_t kib = 1024;
  constexpr std::array<Chip, 10> chips = {{{80, 163 * kib},
                                           {86, 99 * kib},
                                           {87, 163 * kib},
                                           {89, 99 * kib},
                                           {90, 227 * kib},
                                           {100, 227 * kib},
                                           {103, 227 * kib},
                                           {110, 227 * kib},
                                           {120, 99 * kib},
                                           {121, 99 * kib}}};
  std::vector<std::string> known;
  for (const Chip& chip : chips) {
    known.push_back(chip.arch());
    if (arch == known.back() || arch == fmt::format("sm_{}", chip.capability)) return chip;
  }
  fail(ErrorCode::unsupported, "architecture '{}' is none of {}", arch, fmt::join(known, ", "));
}

std::string Chip::arch() const {
  return fmt::format("sm_{}{}", capability, has_wgmma() ? "a" : "");
}

}  // namespace nereid
