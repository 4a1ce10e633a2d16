#include "autotune/records.hpp"

#include <fcntl.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "autotune/config.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"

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

YAML::Node field(const YAML::Node& parent, const char* name, YAML::NodeType::value type) {
  if (!parent.IsMap() || !parent[name] || parent[name].Type() != type) {
    throw YAML::Exception(parent.Mark(), fmt::format("'{}' is missing or of the wrong kind", name));
  }
  return parent[name];
}

int whole_number(const YAML::Node& node) {
  int value = 0;
  if (!YAML::convert<int>::decode(node, value)) {
    throw YAML::Exception(node.Mark(), fmt::format("'{}' is not a whole number", node.Scalar()));
  }
  return value;
}

std::pair<Records::Subject, Record> parse_record(const YAML::Node& node) {
  using Texts = std::map<std::string, std::string>;
  Records::Subject subject{field(node, "operation", YAML::NodeType::Scalar).Scalar(),
                           field(node, "shape", YAML::NodeType::Map).as<Texts>(),
                           field(node, "sizes", YAML::NodeType::Map).as<Texts>()};
  std::erase_if(subject.shape, [](const auto& entry) { return entry.second == "0"; });
  Config config;
  for (const auto& setting : field(node, "config", YAML::NodeType::Map)) {
    set(config, setting.first.Scalar(), whole_number(setting.second));
  }
  return {subject, {config, node}};
}

struct RecordFile {
  YAML::Node root;
  Table table;
};

RecordFile read_records(const fs::path& path, const std::string& gpu) {
  try {
    RecordFile file{YAML::Load(read_file(path).value_or("")), {}};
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
