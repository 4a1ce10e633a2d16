#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nereid/jit_kernel.hpp"

namespace nereid::autotune {

/// A definition's `configs` or `configs_yaml`, which docs/tuning.md describes. A list of configs is
/// a list of rules that always hold.
struct ConfigSpace {
  struct Rule {
    Constants when;
    std::map<std::string, std::int64_t> up_to;  // A name may be a product, as in `a * b`.
    Config config;
    bool strict = false;  // A first use does not try it beyond its limits.

    [[nodiscard]] bool holds_for(const Key& key) const;
  };

  /// Throws, with the line if it is YAML, unless they are valid.
  explicit ConfigSpace(const KernelDefinition& definition);

  std::vector<Rule> defaults;
  std::optional<std::vector<Config>> verified;
  std::map<std::string, std::vector<int>> search;
};

}  // namespace nereid::autotune
