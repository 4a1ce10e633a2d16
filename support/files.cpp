#include "support/files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "support/fail.hpp"

namespace nereid {
namespace fs = std::filesystem;
namespace {

template <class Result>
Result checked(Result result, std::string_view action, const fs::path& path) {
  if (result >= 0) return result;
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::bad_file, "cannot {} {}: {}", action, path.string(), reason);
}

}  // namespace

OpenFile::OpenFile(int descriptor, fs::path path)
    : descriptor_(checked(descriptor, "open", path)), path_(std::move(path)) {}

OpenFile::~OpenFile() { close(descriptor_); }

std::string OpenFile::read(std::uint64_t max_bytes) const {
  const auto check_size = [&](std::uint64_t bytes) {
    if (bytes <= max_bytes) return;
    fail(ErrorCode::bad_file, "{} is larger than {} MiB, the most for its kind", path_.string(),
         max_bytes >> 20);
  };
  struct stat status{};
  checked(fstat(descriptor_, &status), "read", path_);
  check_size(status.st_size);
  std::string content;
  content.reserve(status.st_size);
  std::array<char, 1 << 14> chunk;
  while (const ssize_t count = checked(
             TEMP_FAILURE_RETRY(::read(descriptor_, chunk.data(), chunk.size())), "read", path_)) {
    check_size(content.size() + count);  // A pipe or a device has no size.
    content.append(chunk.data(), count);
  }
  return content;
}

void OpenFile::write(std::string_view content) const {
  while (!content.empty()) {
    content.remove_prefix(checked(
        TEMP_FAILURE_RETRY(::write(descriptor_, content.data(), content.size())), "write", path_));
  }
}

void OpenFile::rewind() const { checked(lseek(descriptor_, 0, SEEK_SET), "rewind", path_); }

MemoryFile::MemoryFile(std::string_view content)
    : OpenFile(memfd_create("nereid", MFD_CLOEXEC), "a file in memory") {
  write(content);
}

std::string MemoryFile::content(std::uint64_t max_bytes) const {
  rewind();
  return read(max_bytes);
}

std::optional<std::string> read_file(const fs::path& path, std::uint64_t max_bytes) {
  // Opening a pipe that has no writer would wait for good. Reading one that has may wait.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0 && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  const OpenFile file(descriptor, path);
  fcntl(descriptor, F_SETFL, 0);
  return file.read(max_bytes);
}

void write_file(const fs::path& path, std::string_view content) {
  OpenFile(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), path).write(content);
}

void check_writable(const fs::path& path) {
  std::error_code ignored;
  const bool existed = fs::exists(fs::symlink_status(path, ignored));
  const OpenFile file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666), path);
  if (!existed) unlink(path.c_str());
}

void replace_file(const fs::path& path, std::string_view content, Survives survives) {
  replace_file(path, [&](const OpenFile& file) { file.write(content); }, survives);
}

void replace_file(const fs::path& path, const std::function<void(const OpenFile&)>& fill,
                  Survives survives) {
  std::string draft = fmt::format("{}{}XXXXXX", path.string(), draft_suffix);
  const OpenFile file(mkostemp(draft.data(), O_CLOEXEC), path);
  try {
    // The folder decides who may read: a cache that root fills may serve another user.
    fchmod(file.descriptor(), 0644);
    fill(file);
    // A file server may also report a full disk only now.
    if (survives == Survives::a_power_cut) checked(fsync(file.descriptor()), "write", path);
    checked(rename(draft.c_str(), path.c_str()), "replace", path);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

void create_private_directories(const fs::path& path) {
  std::error_code ignored;
  if (path.empty() || fs::exists(path, ignored)) return;
  if (path.has_relative_path()) create_private_directories(path.parent_path());
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) checked(-1, "create", path);
}

ScratchDirectory::ScratchDirectory() {
  std::error_code error;
  std::string name = fs::temp_directory_path(error) / "nereid-XXXXXX";
  if (error) fail(ErrorCode::bad_file, "TMPDIR names no folder: {}", error.message());
  if (mkdtemp(name.data()) == nullptr) checked(-1, "create", name);
  path_ = name;
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace nereid
