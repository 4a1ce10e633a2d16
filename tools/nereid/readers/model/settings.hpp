// Look-ups in a config.json, through its nested parts and its family's defaults.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace nereid::cli {

/// A look-up also tries the setting's aliases. Null is as absent, and cancels a default.
class ModelSettings {
 public:
  static constexpr int max_layers = 4096;

  /// Refuses a key that bears on attention and is not known.
  explicit ModelSettings(std::string text);

  /// With what the file says of that layer alone. A list in place of a value then gives its entry.
  [[nodiscard]] ModelSettings of_layer(int index) const;
  /// With the rotary settings of one of the `layer_types`.
  [[nodiscard]] ModelSettings of_layer_type(const std::string& type) const;

  [[nodiscard]] bool has(const std::string& name) const;
  /// Whether it is there, as null.
  [[nodiscard]] bool is_null(const std::string& name) const;
  /// For a setting whose type varies: `value` is JSON.
  [[nodiscard]] bool equals(const std::string& name, const char* value) const;
  [[nodiscard]] bool is_text(const std::string& name) const;

  [[nodiscard]] std::optional<int> count(const std::string& name, int least = 1) const;
  [[nodiscard]] int required_count(const std::string& name) const;
  [[nodiscard]] std::optional<double> number(const std::string& name) const;
  [[nodiscard]] std::optional<bool> flag(const std::string& name) const;
  [[nodiscard]] bool is_on(const std::string& name) const { return flag(name).value_or(false); }
  [[nodiscard]] std::string text(const std::string& name) const;
  [[nodiscard]] std::vector<int> counts(const std::string& name) const;
  /// Of a list, and of the lists in it.
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;

 private:
  struct Document;
  struct Found;

  void apply_family(Document& document, bool is_nested_type);
  void check_keys(const nlohmann::json& part, const std::string& path) const;
  [[nodiscard]] Found find(const std::string& name) const;
  [[nodiscard]] Found find_for_layer(const std::string& name) const;

  std::shared_ptr<const Document> document_;
  std::vector<const nlohmann::json*> parts_;  ///< The first that has a setting gives it.
  std::optional<int> layer_;
};

}  // namespace nereid::cli
