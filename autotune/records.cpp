#include "autotune/records.hpp"

#include <fcntl.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <bit>
#include <set>

#include "autotune/config.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace nereid::autotune {
namespace fs = std::filesystem;
namespace {

constexpr int format_version = 1;

struct Record {
  Config config;
  YAML::Node node;  // Kept whole, so that fields which a user has added survive a rewrite.
};
using Table = std::map<Records::Subject, Record>;

Records::Subject subject_of(const std::string& operation, const Key& key) {
  Records::Subject subject{operation, {}, {}};
  for (const auto& [name, value] : key.shape()) {
    if (value != jit::Constant{0}) subject.shape[name] = jit::to_string(value);
  }
  for (const auto& [name, value] : key.sizes()) subject.sizes[name] = jit::to_string(value);
  return subject;
}

/// yaml-cpp takes a name that is given twice, and then one of the two values would be lost.
void refuse_repeats(const YAML::Node& node) {
  if (!node.IsMap()) return;
  std::set<std::string> names;
  for (const auto& entry : node) {
    if (!names.insert(entry.first.Scalar()).second) {
      throw YAML::Exception(entry.first.Mark(),
                            fmt::format("'{}' is given twice", entry.first.Scalar()));
    }
  }
}

YAML::Node field(const YAML::Node& parent, const char* name, YAML::NodeType::value type) {
  refuse_repeats(parent);
  if (!parent.IsMap() || !parent[name] || parent[name].Type() != type) {
    throw YAML::Exception(parent.Mark(), fmt::format("'{}' is missing or of the wrong kind", name));
  }
  refuse_repeats(parent[name]);
  return parent[name];
}

/// yaml-cpp's own conversion follows the locale, and takes 064 for octal.
template <class Integer = int>
Integer whole_number(const YAML::Node& node) {
  if (const auto value = parse_integer<Integer>(node.Scalar())) return *value;
  throw YAML::Exception(node.Mark(), fmt::format("'{}' is not a whole number", node.Scalar()));
}

// A record is found by its text, so a value that no key can have would silently never match.

std::string shape_text(const YAML::Node& node) {
  if (const auto number = parse_integer<std::int64_t>(node.Scalar()))
    return fmt::to_string(*number);
  try {
    return jit::to_string(parse_dtype(node.Scalar()));
  } catch (const Error&) {
    throw YAML::Exception(node.Mark(),
                          fmt::format("'{}' is neither a whole number nor a dtype", node.Scalar()));
  }
}

std::string size_text(const YAML::Node& node) {
  const auto size = whole_number<std::uint64_t>(node);
  if (!std::has_single_bit(size)) {
    throw YAML::Exception(node.Mark(), fmt::format("size {} is not a power of two", size));
  }
  return fmt::to_string(size);
}

std::pair<Records::Subject, Record> parse_record(const YAML::Node& node) {
  Records::Subject subject{field(node, "operation", YAML::NodeType::Scalar).Scalar(), {}, {}};
  for (const auto& entry : field(node, "shape", YAML::NodeType::Map)) {
    const std::string text = shape_text(entry.second);
    if (text != "0") subject.shape[entry.first.Scalar()] = text;
  }
  for (const auto& entry : field(node, "sizes", YAML::NodeType::Map)) {
    subject.sizes[entry.first.Scalar()] = size_text(entry.second);
  }
  Config config;
  for (const auto& setting : field(node, "config", YAML::NodeType::Map)) {
    set(config, setting.first.Scalar(), whole_number(setting.second));
  }
  return {subject, {config, node}};
}

YAML::Node only_document(std::string text) {
  // yaml-cpp ends no line at a lone CR, so a comment would swallow the whole file.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  const std::vector<YAML::Node> documents = YAML::LoadAll(text);
  for (std::size_t index = 1; index < documents.size(); ++index) {
    if (!documents[index].IsNull()) {
      throw YAML::Exception(documents[index].Mark(), "a second document begins here");
    }
  }
  return documents.empty() ? YAML::Node() : documents[0];
}

struct RecordFile {
  YAML::Node root;
  Table table;
};

RecordFile read_records(const fs::path& path, const std::string& gpu) {
  try {
    RecordFile file{only_document(read_file(path).value_or("")), {}};
    const YAML::Node& root = file.root;
    if (root.IsNull()) return {YAML::Node(YAML::NodeType::Map), {}};
    const YAML::Node version = field(root, "version", YAML::NodeType::Scalar);
    if (whole_number(version) != format_version) {
      throw YAML::Exception(version.Mark(), fmt::format("this Nereid reads version {}, not {}",
                                                        format_version, version.Scalar()));
    }
    if (const YAML::Node named = field(root, "gpu", YAML::NodeType::Scalar);
        named.Scalar() != gpu) {
      throw YAML::Exception(named.Mark(),
                            fmt::format("the records are for '{}', not '{}'", named.Scalar(), gpu));
    }
    if (root["records"] && root["records"].IsNull()) return file;
    for (const YAML::Node& node : field(root, "records", YAML::NodeType::Sequence)) {
      auto [subject, record] = parse_record(node);
      file.table.erase(subject);
      file.table.emplace(std::move(subject), std::move(record));
    }
    return file;
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::bad_file, "{}:{}: {}. Mend or remove the file", path.string(),
         std::max(error.mark.line, 0) + 1, error.msg);
  }
}

YAML::Node on_one_line(const auto& entries) {
  YAML::Node node(YAML::NodeType::Map);
  node.SetStyle(YAML::EmitterStyle::Flow);
  for (const auto& [name, value] : entries) node[name] = fmt::to_string(value);
  return node;
}

int open_lock(const fs::path& path) {
  create_private_directories(path.parent_path());
  return open((path.string() + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
}

}  // namespace

Records::Records(const std::string& cache_dir, const std::string& gpu, Log& log) : gpu_(gpu) {
  if (cache_dir.empty()) return;
  std::string model = gpu;
  std::ranges::replace_if(model, [](char letter) { return letter == ' ' || letter == '/'; }, '-');
  path_ = fs::absolute(cache_dir) / "records" / (model + ".yaml");
  try {
    for (const auto& [subject, record] : read_records(path_, gpu_).table) {
      configs_[subject] = record.config;
    }
  } catch (const Error& error) {
    log(LogTopic::warning, "{}. Default configs are used", error.what());
  }
}

std::optional<Config> Records::find(const std::string& operation, const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = configs_.find(subject_of(operation, key));
  return found == configs_.end() ? std::nullopt : std::optional(found->second);
}

void Records::ignore(const std::string& operation, const Key& key) {
  const std::scoped_lock lock(mutex_);
  configs_.erase(subject_of(operation, key));
}

std::size_t Records::size() const {
  const std::scoped_lock lock(mutex_);
  return configs_.size();
}

void Records::check_writable() const {
  if (path_.empty()) {
    fail(ErrorCode::bad_file, "there is no folder for tuning records; set NEREID_CACHE_DIR");
  }
  const OpenFile lock(open_lock(path_), path_);
  read_records(path_, gpu_);
}

void Records::store(const std::string& operation, const Key& key, const Config& config,
                    double microseconds) {
  const Subject subject = subject_of(operation, key);
  {
    const std::scoped_lock lock(mutex_);
    configs_[subject] = config;
  }
  if (path_.empty()) return;

  const OpenFile lock(open_lock(path_), path_);
  lock.lock();
  RecordFile file = read_records(path_, gpu_);
  YAML::Node& node = file.table[subject].node;
  node["operation"] = operation;
  node["shape"] = on_one_line(subject.shape);
  node["sizes"] = on_one_line(subject.sizes);
  node["config"] = on_one_line(settings_of(config));
  node["microseconds"] = fmt::format("{:.2f}", microseconds);

  YAML::Node sorted(YAML::NodeType::Sequence);
  for (const auto& [each, record] : file.table) sorted.push_back(record.node);
  file.root["version"] = format_version;
  file.root["gpu"] = gpu_;
  file.root["records"] = sorted;
  replace_file(path_, YAML::Dump(file.root) + "\n");
}

}  // namespace nereid::autotune
