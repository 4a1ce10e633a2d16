// What describes a workload. Each setting is both a flag and a column of a workloads file.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "operations/trials/workload.hpp"

namespace nereid::cli {

struct ShapeSetting {
  enum class Kind : std::uint8_t { whole_number, number, dtype, truth };
  /// `label` is the flag or the column, for the error.
  using Set = std::function<void(Workload&, std::string_view label, std::string_view text)>;

  struct Value {
    Kind kind;
    Set set;
    bool is_on = false;  ///< By default. Its name with `no_` before it then turns it off.
  };

  std::string_view name;                     ///< As a column, such as head_dim.
  std::vector<std::string_view> operations;  ///< All, if empty.
  Value value;
  const char* help = "";

  [[nodiscard]] bool applies_to(std::string_view operation) const;
  void check_applies_to(std::string_view operation, std::string_view label) const;
};

/// In the order in which they take effect, so kv_dtype overrides dtype.
[[nodiscard]] const std::vector<ShapeSetting>& shape_settings();

[[nodiscard]] int whole_number(std::string_view label, std::string_view text, int least, int most);
[[nodiscard]] bool truth(std::string_view label, std::string_view text);

}  // namespace nereid::cli
