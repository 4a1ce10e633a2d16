#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace nereid {

constexpr std::uint64_t max_text_bytes = 16 << 20;

/// Gives nothing if the file does not exist. Throws if it is longer than `max_bytes`.
[[nodiscard]] std::optional<std::string> read_file(const std::filesystem::path& path,
                                                   std::uint64_t max_bytes = max_text_bytes);

/// Writes in place, so the path may also be a link or a device.
void write_file(const std::filesystem::path& path, std::string_view content);

/// Throws if `write_file` could not open the path, and leaves it as it is.
void check_writable(const std::filesystem::path& path);

enum class Survives : std::uint8_t { a_kill, a_power_cut };

/// `replace_file` writes first to the path with this and six letters added.
constexpr std::string_view draft_suffix = ".draft-";

class OpenFile;

/// Publishes by rename, so a reader sees the old file or the new one, whole.
void replace_file(const std::filesystem::path& path, std::string_view content,
                  Survives survives = Survives::a_power_cut);
/// For content that is too large to hold. If `fill` throws, the old file stays.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const OpenFile&)>& fill,
                  Survives survives = Survives::a_power_cut);

/// Folders that it creates are open to this user alone, since a cache holds code that will run.
void create_private_directories(const std::filesystem::path& path);

/// An open file descriptor.
class OpenFile {
 public:
  /// Throws, with `errno`'s text and `path`, if `descriptor` is negative.
  OpenFile(int descriptor, std::filesystem::path path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::string read(std::uint64_t max_bytes = UINT64_MAX) const;
  void write(std::string_view content) const;
  void rewind() const;

 private:
  int descriptor_;
  std::filesystem::path path_;
};

/// It has no name, so it ends with the process, however that ends.
class MemoryFile : public OpenFile {
 public:
  explicit MemoryFile(std::string_view content = "");

  /// From the start, whoever has written it.
  [[nodiscard]] std::string content(std::uint64_t max_bytes = UINT64_MAX) const;
};

/// A new folder under the system's temporary one, removed with its content.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace nereid
