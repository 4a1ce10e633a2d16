#include "autotune/records.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdlib>

#include "autotune/config.hpp"
#include "autotune/yaml_values.hpp"
#include "jit/kernel_spec.hpp"
#include "support/fail.hpp"
#include "support/file_lock.hpp"
#include "support/text.hpp"

namespace nereid::autotune {
namespace fs = std::filesystem;
namespace {

constexpr int format_version = 1;

struct Entry {
  Record record;
  YAML::Node node;  // Kept whole, so that fields which a user has added survive a rewrite.
};
using Table = std::map<Records::Subject, Entry>;

Records::Subject subject_of(const std::string& operation, const Key& key) {
  Records::Subject subject{operation, {}, {}};
  for (const KernelConstant& constant : key.constants()) {
    if (constant.value() != Constant{0})
      subject.shape.emplace(constant.name(), jit::to_string(constant.value()));
  }
  for (const KernelConstant& size : key.sizes())
    subject.sizes.emplace(size.name(), jit::to_string(size.value()));
  return subject;
}

YAML::Node field(const YAML::Node& parent, const char* name, YAML::NodeType::value type) {
  if (parent.IsMap()) {
    for (const auto& [key, value] : entries_in(parent)) {
      if (key.Scalar() == name && value.Type() == type) return value;
    }
  }
  throw YAML::Exception(parent.Mark(), fmt::format("'{}' is missing or of the wrong kind", name));
}

/// A record is found by its text, so a size that no key can have would silently never match.
std::string size_text(const YAML::Node& node) {
  const std::int64_t size = whole_number_in(node);
  expect(size > 0 && std::has_single_bit(static_cast<std::uint64_t>(size)), node,
         "size {} is not a power of two", size);
  return fmt::to_string(size);
}

/// Times only inform, so one that is missing or garbled is unknown.
double time_in(const YAML::Node& node) {
  const std::string text = node && node.IsScalar() ? node.Scalar() : "";
  double time = 0;
  std::from_chars(text.data(), text.data() + text.size(), time);
  return time;
}

std::pair<Records::Subject, Entry> parse_record(const YAML::Node& node) {
  Records::Subject subject{name_in(field(node, "operation", YAML::NodeType::Scalar)), {}, {}};
  for (const auto& [name, value] : entries_in(field(node, "shape", YAML::NodeType::Map))) {
    const Constant constant = constant_in(value);
    if (constant != Constant{0}) subject.shape[name_in(name)] = jit::to_string(constant);
  }
  for (const auto& [name, value] : entries_in(field(node, "sizes", YAML::NodeType::Map)))
    subject.sizes[name_in(name)] = size_text(value);
  const Config config = config_in(field(node, "config", YAML::NodeType::Map));
  const Record record{config, time_in(node["microseconds"]), time_in(node["default_microseconds"]),
                      node["first_use"].as<bool>(false)};
  return {subject, {record, node}};
}

struct RecordFile {
  YAML::Node root;
  Table table;
  std::string gpu;

  /// Assigning a node would change the one that it replaces, wherever else that is used.
  void put(const Records::Subject& subject, const Entry& entry) {
    table.erase(subject);
    table.emplace(subject, entry);
  }
};

/// An empty `gpu` takes the records of any.
RecordFile parse_records(const std::string& text, const fs::path& path, const std::string& gpu) {
  try {
    RecordFile file{parse_yaml(text), {}, gpu};
    const YAML::Node& root = file.root;
    if (root.IsNull()) return {YAML::Node(YAML::NodeType::Map), {}, gpu};
    const YAML::Node version = field(root, "version", YAML::NodeType::Scalar);
    expect(whole_number_in(version) == format_version, version,
           "this Nereid reads version {}, not {}", format_version, version.Scalar());
    const YAML::Node named = field(root, "gpu", YAML::NodeType::Scalar);
    file.gpu = named.Scalar();
    // It becomes a file's name, and may come from a bundle.
    expect(!file.gpu.empty() && file.gpu.size() <= 200 && file.gpu.find('\0') == std::string::npos,
           named, "'gpu' is not the name of a GPU");
    expect(gpu.empty() || file.gpu == gpu, named, "the records are for '{}', not '{}'", file.gpu,
           gpu);
    if (root["records"] && root["records"].IsNull()) return file;
    for (const YAML::Node& node : field(root, "records", YAML::NodeType::Sequence)) {
      const auto [subject, entry] = parse_record(node);
      file.put(subject, entry);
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

FileLock lock_records(const fs::path& path) {
  create_private_directories(path.parent_path());
  return FileLock(path.string() + ".lock");
}

/// Under the lock, a draft can only be that of a writer that was killed.
void remove_drafts(const fs::path& path) {
  const std::string start = fmt::format("{}{}", path.string(), draft_suffix);
  std::error_code error;
  for (fs::directory_iterator at(path.parent_path(), error), end; at != end; at.increment(error)) {
    const std::string& name = at->path().native();
    if (name.starts_with(start) && name.size() == start.size() + 6) fs::remove(name, error);
  }
}

std::string read_text(const fs::path& path) { return read_file(path, max_yaml_bytes).value_or(""); }

RecordFile read_records(const fs::path& path, const std::string& gpu) {
  return parse_records(read_text(path), path, gpu);
}

void write_records(const fs::path& path, const std::string& gpu, RecordFile& file) {
  YAML::Node sorted(YAML::NodeType::Sequence);
  for (const auto& [subject, entry] : file.table) sorted.push_back(entry.node);
  file.root["version"] = format_version;
  file.root["gpu"] = gpu;
  file.root["records"] = sorted;
  const std::string text = YAML::Dump(file.root) + "\n";
  // A file that had grown past the reader's limits would lose all of its records.
  parse_records(text, fmt::format("{}, with the new records", path.string()), gpu);
  remove_drafts(path);
  replace_file(path, text);
}

void require_folder(bool is_named) {
  if (!is_named)
    fail(ErrorCode::bad_file, "there is no folder for tuning records; set NEREID_CACHE_DIR");
}

fs::path records_folder(const std::string& cache_dir) {
  require_folder(!cache_dir.empty());
  return fs::absolute(cache_dir) / "records";
}

fs::path records_path(const std::string& cache_dir, std::string gpu) {
  std::ranges::replace_if(gpu, [](char letter) { return letter == ' ' || letter == '/'; }, '-');
  return records_folder(cache_dir) / (gpu + ".yaml");
}

/// `key` with the sizes of a record, unless that names others.
std::optional<Key> with_sizes(Key key, const std::map<std::string, std::string>& sizes) {
  if (sizes.size() != key.sizes().size()) return std::nullopt;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const auto found = sizes.find(std::string(key.sizes()[index].name()));
    const auto size =
        found == sizes.end() ? std::nullopt : parse_integer<std::int64_t>(found->second);
    if (!size) return std::nullopt;
    key.set_size(index, *size);
  }
  return key;
}

/// The doublings between two keys' sizes, then how many of those make `to` the smaller.
std::pair<int, int> doublings(const Key& from, const Key& to) {
  const auto exponent = [](const KernelConstant& size) {
    return std::countr_zero(static_cast<std::uint64_t>(std::get<std::int64_t>(size.value())));
  };
  std::pair<int, int> steps;
  for (std::size_t index = 0; index < from.sizes().size(); ++index) {
    const int down = exponent(from.sizes()[index]) - exponent(to.sizes()[index]);
    steps.first += std::abs(down);
    steps.second += std::max(down, 0);
  }
  return steps;
}

}  // namespace

Records::Records(const std::string& cache_dir, const std::string& gpu, Log& log) : gpu_(gpu) {
  if (cache_dir.empty()) return;
  path_ = records_path(cache_dir, gpu);
  try {
    for (const auto& [written, entry] : read_records(path_, gpu_).table) {
      // 0.1.0 gave flash attention this size too. A record without it sorts later, and so wins.
      Subject subject = written;
      if (subject.operation == "flash") subject.sizes.erase("height");
      records_[subject] = entry.record;
    }
  } catch (const Error& error) {
    log(LogTopic::warning, "{}. Default configs are used", error.what());
  }
}

std::optional<Record> Records::find(const std::string& operation, const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = records_.find(subject_of(operation, key));
  return found == records_.end() ? std::nullopt : found->second;
}

std::optional<Key> Records::nearest(const std::string& operation, const Key& key,
                                    const std::function<bool(const Key&)>& may_serve) const {
  Subject shape_class = subject_of(operation, key);
  shape_class.sizes.clear();
  std::optional<Key> best;
  const std::scoped_lock lock(mutex_);
  for (auto at = records_.lower_bound(shape_class);
       at != records_.end() && at->first.operation == operation &&
       at->first.shape == shape_class.shape;
       ++at) {
    const std::optional<Key> other = with_sizes(key, at->first.sizes);
    if (other && (!best || doublings(key, *other) < doublings(key, *best)) && may_serve(*other))
      best = other;
  }
  return best;
}

void Records::ignore(const std::string& operation, const Key& key) {
  const std::scoped_lock lock(mutex_);
  records_[subject_of(operation, key)].reset();
}

std::size_t Records::size() const {
  const std::scoped_lock lock(mutex_);
  return records_.size();
}

void Records::check_writable() const {
  require_folder(!path_.empty());
  const FileLock lock = lock_records(path_);
  read_records(path_, gpu_);
}

void Records::store(const std::string& operation, const Key& key, const Record& record) {
  const Subject subject = subject_of(operation, key);
  bool is_new_here = false;
  {
    const std::scoped_lock lock(mutex_);
    is_new_here = records_.insert_or_assign(subject, record).second;
  }
  if (path_.empty()) return;

  const FileLock lock = lock_records(path_);
  RecordFile file = read_records(path_, gpu_);
  // A host may have started before `nereid tune` searched all candidates for this key.
  if (record.first_use && is_new_here && file.table.contains(subject)) return;

  YAML::Node& node = file.table[subject].node;
  node.reset(YAML::Clone(node));  // Other records may share its parts, through aliases.
  node["operation"] = operation;
  node["shape"] = on_one_line(subject.shape);
  node["sizes"] = on_one_line(subject.sizes);
  node["config"] = on_one_line(settings_of(record.config));
  node["microseconds"] = fmt::format("{:.2f}", record.microseconds);
  node.remove("default_microseconds");
  node.remove("first_use");
  if (record.default_microseconds > 0)
    node["default_microseconds"] = fmt::format("{:.2f}", record.default_microseconds);
  if (record.first_use) node["first_use"] = true;
  write_records(path_, gpu_, file);
}

std::vector<fs::path> record_files(const std::string& cache_dir) {
  std::vector<fs::path> paths;
  if (cache_dir.empty() || !fs::exists(records_folder(cache_dir))) return paths;
  for (const fs::directory_entry& file : fs::directory_iterator(records_folder(cache_dir))) {
    if (file.path().extension() == ".yaml" && file.is_regular_file()) paths.push_back(file);
  }
  std::ranges::sort(paths);
  return paths;
}

RecordText RecordText::parse(std::string text, const std::string& name) {
  std::string gpu = parse_records(text, name, "").gpu;
  return {std::move(gpu), std::move(text)};
}

RecordText RecordText::read(const fs::path& path) { return parse(read_text(path), path); }

void RecordText::check_mergeable(const std::string& cache_dir) const {
  if (!gpu.empty()) read_records(records_path(cache_dir, gpu), gpu);
}

RecordText::Merge RecordText::merge_into(const std::string& cache_dir) const {
  if (gpu.empty()) return {};
  const fs::path path = records_path(cache_dir, gpu);
  const FileLock lock = lock_records(path);
  RecordFile file = read_records(path, gpu);
  Merge merge;
  for (const auto& [subject, entry] : parse_records(text, path, gpu).table) {
    const auto kept = file.table.find(subject);
    if (kept == file.table.end() || (kept->second.record.first_use && !entry.record.first_use)) {
      file.put(subject, entry);
      ++merge.added;
    } else if (kept->second.record.config != entry.record.config) {
      ++merge.overruled;
    }
  }
  // A rewrite would lose comments.
  if (!fs::exists(path)) {
    replace_file(path, text);
  } else if (merge.added != 0) {
    write_records(path, gpu, file);
  }
  return merge;
}

}  // namespace nereid::autotune
