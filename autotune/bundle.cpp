#include "autotune/bundle.hpp"

#include "jit/sealed_file.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid::autotune {
namespace {

constexpr std::string_view title_start = "nereid bundle ";
constexpr int format_version = 1;

constexpr std::size_t max_parts = 1 << 20;

/// Records are all held at once, and cost far more to read than kernels do.
class RecordsLimit {
 public:
  void count(std::string_view text, std::string_view holder) {
    constexpr std::size_t max_files = 256;
    constexpr std::size_t max_bytes = 16 << 20;
    bytes_ += text.size();
    if (++files_ <= max_files && bytes_ <= max_bytes) return;
    fail(ErrorCode::bad_file,
         "{} has too many records: {} files of {} MiB in all are the most for a bundle", holder,
         max_files, max_bytes >> 20);
  }

 private:
  std::size_t files_ = 0;
  std::size_t bytes_ = 0;
};

std::string title() { return fmt::format("{}{}", title_start, format_version); }

void check_title(std::istream& file, const std::string& name) {
  std::string start(64, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  if (!start.starts_with(title_start)) {
    fail(ErrorCode::bad_file, "{} is not a bundle that nereid cache export wrote", name);
  }
  const std::string first_line = start.substr(0, start.find('\n'));
  if (const auto version = parse_integer<int>(first_line.substr(title_start.size()));
      version && version != format_version) {
    fail(ErrorCode::bad_file, "{} is a bundle of version {}, and this Nereid reads version {}",
         name, *version, format_version);
  }
}

}  // namespace

void write_bundle(const OpenFile& file, const std::vector<RecordText>& records,
                  const std::function<void(const TakeKernel&)>& give_kernels) {
  jit::write_sealed(file, title(), [&](const jit::TakeField& write) {
    std::size_t parts = 0;
    const auto write_part = [&](std::string_view kind, std::string_view content) {
      require(++parts <= max_parts, "a bundle has {} parts at most", max_parts);
      write(kind);
      write(content);
    };
    RecordsLimit limit;
    for (const RecordText& each : records) {
      limit.count(each.text, "the cache");
      write_part("records", each.text);
    }
    give_kernels([&](const jit::CacheEntry& entry) { write_part("kernel", entry.serialise()); });
  });
}

BundleReader::BundleReader(std::istream& file, std::string name)
    : file_(file), name_(std::move(name)) {
  check_title(file_, name_);
  if (!jit::is_sealed(file_, title())) fail_as_damaged();
  RecordsLimit limit;
  for_each_part([&](std::string_view kind, std::string_view content) {
    if (kind == "records") {
      limit.count(content, name_);
      records.push_back(
          RecordText::parse(std::string(content), fmt::format("the records in {}", name_)));
    } else if (kind != "kernel") {
      fail(ErrorCode::bad_file, "{} holds a part of the unknown kind {:?}", name_,
           kind.substr(0, 40));
    } else if (const auto entry = jit::CacheEntry::parse(content); !entry) {
      ++foreign_kernels;
    } else if (!jit::is_cache_key(entry->key)) {
      fail(ErrorCode::bad_file, "{} holds a kernel named {:?}, which is not a cache key", name_,
           entry->key.substr(0, 80));
    } else {
      kernel_bytes += content.size();
    }
  });
}

void BundleReader::for_each_kernel(const TakeKernel& take) const {
  for_each_part([&](std::string_view kind, std::string_view content) {
    if (kind != "kernel") return;
    if (const auto entry = jit::CacheEntry::parse(content)) take(*entry);
  });
}

void BundleReader::for_each_part(
    const std::function<void(std::string_view, std::string_view)>& take) const {
  std::size_t fields = 0;
  std::string kind;
  const bool is_whole = jit::read_fields(file_, [&](std::string_view field) {
    if (++fields > 2 * max_parts) fail_as_damaged();
    if (fields % 2 == 0) return take(kind, field);
    kind = field;
  });
  if (!is_whole || fields % 2 != 0) fail_as_damaged();
}

void BundleReader::fail_as_damaged() const {
  fail(ErrorCode::bad_file, "{} is damaged or cut short; copy or export it again", name_);
}

}  // namespace nereid::autotune
