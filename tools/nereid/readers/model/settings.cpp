#include "tools/nereid/readers/model/settings.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include "support/embedded.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/readers/model/keys.hpp"

namespace nereid::cli {

const FileSet& model_tables();

namespace {

using nlohmann::json;

json table_named(std::string_view name) {
  const std::string path = fmt::format("tools/nereid/readers/model/{}.jsonc", name);
  return json::parse(model_tables().at(path), nullptr, true, /*ignore_comments=*/true);
}

/// Walking a value recurses as deeply as it nests.
void check_depth(const json& value, int depth = 0) {
  if (!value.is_structured()) return;
  require(depth < 32, "its values nest more than 32 deep");
  for (const json& inner : value) check_depth(inner, depth + 1);
}

/// Python writes numbers that JSON lacks. None of the settings that are read here can be one.
json parse(std::string text) {
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    std::string mended;
    std::size_t done = 0;
    for (auto at = text.find(word); at != std::string::npos; at = text.find(word, done)) {
      mended.append(text, done, at - done).append("null");
      done = at + word.size();
    }
    text = mended.append(text, done);
  }
  try {
    json root = json::parse(text, nullptr, true, /*ignore_comments=*/true);
    require(root.is_object(), "it holds a JSON {}, not an object", root.type_name());
    check_depth(root);
    return root;
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::bad_file, "it is not JSON in UTF-8: {}", cause.substr(cause.find(' ') + 1));
  }
}

const json* member_of(const json& parent, const std::string& name) {
  const auto found = parent.find(name);
  return found == parent.end() ? nullptr : &*found;
}

const json* object_in(const json& parent, const std::string& name) {
  const json* member = member_of(parent, name);
  return member != nullptr && member->is_object() ? member : nullptr;
}

void add_texts(const json& value, std::vector<std::string>& texts) {
  if (value.is_string()) texts.push_back(value);
  if (!value.is_array()) return;
  for (const json& inner : value) add_texts(inner, texts);
}

}  // namespace

struct ModelSettings::Document {
  explicit Document(std::string text) : root(parse(std::move(text))) {}

  json root;
  json defaults = json::object();
  json fixed = json::object();  ///< What the family's code does, whatever its file says.
  std::map<int, const json*> by_layer;
  std::vector<const json*> blocks;
};

struct ModelSettings::Found {
  std::string name;  ///< As the file has it.
  const json* value = nullptr;

  [[nodiscard]] bool is_given() const { return value != nullptr && !value->is_null(); }

  void expect(bool holds, std::string_view kind) const {
    if (!holds) fail(ErrorCode::bad_file, "{} is {:.80}, not {}", name, value->dump(), kind);
  }

  [[nodiscard]] int count(int least) const {
    expect(value->is_number(), "a number");
    const double number = *value;
    // The sum of two must fit an int.
    expect(number >= least && number <= (1 << 29) && number == std::floor(number),
           fmt::format("a whole number from {} to 2^29", least));
    return static_cast<int>(number);
  }
};

ModelSettings::ModelSettings(std::string text) {
  const auto document = std::make_shared<Document>(std::move(text));
  document_ = document;
  parts_ = {&document->root};
  // A multimodal model keeps its language model's settings a level or two down.
  for (const char* name : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (const json* inner = object_in(*parts_.front(), name)) parts_.insert(parts_.begin(), inner);
  }
  const json& language = *parts_.front();
  apply_family(*document, language.contains("model_type"));
  check_keys(language, "");
  for (const char* name : {"attn_config", "rope_parameters", "rope_scaling"}) {
    const json* inner = object_in(language, name);
    if (inner != nullptr) parts_.insert(parts_.begin(), inner);
  }

  if (const json* by_layer = object_in(language, "per_layer_config")) {
    for (const auto& [number, own] : by_layer->items()) {
      const int index = parse_integer<int>(number).value_or(-1);
      require(index >= 0 && own.is_object(), "per_layer_config.{} is not a layer's settings",
              number);
      check_keys(own, fmt::format("per_layer_config.{}.", number));
      document->by_layer[index] = &own;
    }
  }
  if (const Found blocks = find("block_configs"); blocks.is_given()) {
    for (const json& block : *blocks.value) {
      const json* attention = object_in(block, "attention");
      blocks.expect(attention != nullptr, "a list of blocks that each have an attention");
      check_keys(*attention, "block_configs.attention.");
      document->blocks.push_back(attention);
    }
  }
}

void ModelSettings::apply_family(Document& document, bool is_nested_type) {
  static const json defaults = table_named("defaults");
  static const json rules = table_named("families");
  std::string family = text("model_type");
  if (family.ends_with("_text")) family.resize(family.rfind('_'));
  if (const json* own = object_in(defaults, family)) document.defaults = *own;
  // A part that names its type takes that type's defaults, and not the settings around it.
  parts_.insert(is_nested_type ? parts_.begin() + 1 : parts_.end(), &document.defaults);
  for (const json& rule : rules) {
    if (rule.contains("types") && std::ranges::count(rule["types"], json(family)) == 0) continue;
    bool holds = true;
    const json conditions = rule.value("when", json::object());
    for (const auto& [name, wanted] : conditions.items())
      holds = holds && (wanted.is_null() ? !has(name) : equals(name, wanted.dump().c_str()));
    if (!holds) continue;
    document.defaults.update(rule.value("defaults", json::object()));
    document.fixed.update(rule.value("fixed", json::object()));
  }
  if (has("refusal")) fail(ErrorCode::bad_file, "{}", text("refusal"));
}

void ModelSettings::check_keys(const json& part, const std::string& path) const {
  for (const auto& [name, value] : part.items()) {
    const bool is_off = value.empty() || value == false;
    if (is_off || document_->fixed.contains(name)) continue;
    // Only attn_config is read, so another such part must not even have a key that is known.
    const bool is_attention_part = value.is_object() && !is_harmless(name) &&
                                   (name.starts_with("attn") || name.starts_with("attention"));
    const bool is_unread = is_attention_part && name != "attn_config" &&
                           (value.contains("num_attention_heads") || value.contains("head_dim"));
    const bool is_by_type = path.starts_with("rope_") && value.is_object();
    if (is_unread || (!is_by_type && is_unknown_attention_key(name))) {
      fail(ErrorCode::bad_file,
           "Nereid does not know what {}{} does to attention. If it changes no heads, window, "
           "sinks or rotary, take it out of a copy of the file; otherwise give the shapes as flags "
           "or in a workloads file",
           path, name);
    }
    if (is_attention_part || is_by_type || (value.is_object() && name.starts_with("rope_")))
      check_keys(value, fmt::format("{}{}.", path, name));
  }
}

ModelSettings ModelSettings::of_layer(int index) const {
  ModelSettings layer = *this;
  layer.layer_ = index;
  if (const auto own = document_->by_layer.find(index); own != document_->by_layer.end())
    layer.parts_.insert(layer.parts_.begin(), own->second);
  if (const auto& blocks = document_->blocks; !blocks.empty())
    layer.parts_.insert(layer.parts_.begin(), blocks[index % blocks.size()]);
  return layer;
}

ModelSettings ModelSettings::of_layer_type(const std::string& type) const {
  ModelSettings layer = *this;
  const Found rotary = find("rope_parameters");
  if (const json* own = rotary.is_given() ? object_in(*rotary.value, type) : nullptr)
    layer.parts_.insert(layer.parts_.begin(), own);
  return layer;
}

ModelSettings::Found ModelSettings::find(const std::string& name) const {
  const json& fixed = document_->fixed;
  if (const json* value = member_of(fixed, name); value != nullptr && !value->is_null())
    return {name, value};
  std::vector<std::string> names = {name};
  std::ranges::copy(aliases_of(name), std::back_inserter(names));
  std::erase_if(names, [&](const std::string& each) { return fixed.contains(each); });

  Found null{name};
  for (const json* part : parts_) {
    for (const std::string& each : names) {
      const json* value = member_of(*part, each);
      if (value == nullptr) continue;
      // In place of a list or an object, null asks for the default.
      const bool is_cancelled =
          null.value != nullptr && part == &document_->defaults && !value->is_structured();
      if (value->is_null()) {
        null = {each, value};
      } else if (!is_cancelled) {
        return {each, value};
      }
    }
  }
  return null;
}

ModelSettings::Found ModelSettings::find_for_layer(const std::string& name) const {
  Found found = find(name);
  if (layer_ && found.is_given() && found.value->is_array())
    found.value = found.value->empty() ? nullptr : &found.value->at(*layer_ % found.value->size());
  return found;
}

bool ModelSettings::has(const std::string& name) const { return find(name).is_given(); }

bool ModelSettings::is_null(const std::string& name) const {
  const Found found = find(name);
  return found.value != nullptr && found.value->is_null();
}

bool ModelSettings::equals(const std::string& name, const char* value) const {
  const Found found = find(name);
  return found.is_given() && *found.value == json::parse(value);
}

bool ModelSettings::is_text(const std::string& name) const {
  const Found found = find(name);
  return found.is_given() && found.value->is_string();
}

std::optional<int> ModelSettings::count(const std::string& name, int least) const {
  const Found found = find_for_layer(name);
  return found.is_given() ? std::optional(found.count(least)) : std::nullopt;
}

int ModelSettings::required_count(const std::string& name) const {
  if (const auto value = count(name)) return *value;
  fail(ErrorCode::bad_file,
       "it gives no {}. If its model has attention layers, save it with its family's defaults, by "
       "to_json_file(path, use_diff=False), or give the shapes as flags or in a workloads file",
       name);
}

std::optional<double> ModelSettings::number(const std::string& name) const {
  const Found found = find_for_layer(name);
  if (!found.is_given()) return std::nullopt;
  found.expect(found.value->is_number(), "a number");
  return found.value->get<double>();
}

std::optional<bool> ModelSettings::flag(const std::string& name) const {
  const Found found = find_for_layer(name);
  if (!found.is_given()) return std::nullopt;
  found.expect(found.value->is_boolean(), "true or false");
  return found.value->get<bool>();
}

std::string ModelSettings::text(const std::string& name) const {
  const Found found = find_for_layer(name);
  if (!found.is_given()) return "";
  found.expect(found.value->is_string(), "a string");
  return *found.value;
}

std::vector<int> ModelSettings::counts(const std::string& name) const {
  const Found found = find(name);
  if (!found.is_given()) return {};
  found.expect(found.value->is_array() && std::ssize(*found.value) <= max_layers, "a short list");
  std::vector<int> counts;
  for (const json& entry : *found.value) counts.push_back(Found{found.name, &entry}.count(0));
  return counts;
}

std::vector<std::string> ModelSettings::texts(const std::string& name) const {
  const Found found = find(name);
  std::vector<std::string> texts;
  if (!found.is_given()) return texts;
  add_texts(*found.value, texts);
  found.expect(found.value->is_array() && texts.empty() == found.value->empty(),
               "a list of strings");
  return texts;
}

}  // namespace nereid::cli
