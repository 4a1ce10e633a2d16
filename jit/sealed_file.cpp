#include "jit/sealed_file.hpp"

#include <xxhash.h>

#include <array>

#include <fmt/format.h>

#include "support/text.hpp"

namespace nereid::jit {
namespace {

std::string digits_of(XXH128_hash_t hash) {
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string digest(std::string_view bytes) {
  return digits_of(XXH3_128bits(bytes.data(), bytes.size()));
}

class RunningDigest {
 public:
  RunningDigest() { XXH3_128bits_reset(&state_); }

  void add(std::string_view bytes) { XXH3_128bits_update(&state_, bytes.data(), bytes.size()); }
  [[nodiscard]] std::string digits() const { return digits_of(XXH3_128bits_digest(&state_)); }

 private:
  XXH3_state_t state_{};
};

/// A title, a checksum or a length. It is empty if the line is too long for one, or has no end.
std::string short_line(std::istream& file) {
  std::array<char, 64> line{};
  if (!file.getline(line.data(), line.size()).good()) return "";
  return {line.data(), static_cast<std::size_t>(file.gcount() - 1)};
}

std::string body_of(std::span<const std::string_view> fields) {
  std::string body;
  for (const std::string_view field : fields) {
    body.append(fmt::to_string(field.size())).append("\n").append(field).append("\n");
  }
  return body;
}

/// Gives nothing unless a newline follows the first `length` bytes.
std::optional<std::string_view> take(std::string_view& rest, std::size_t length) {
  if (length >= rest.size() || rest[length] != '\n') return std::nullopt;
  const std::string_view taken = rest.substr(0, length);
  rest.remove_prefix(length + 1);
  return taken;
}

std::optional<std::string_view> take_line(std::string_view& rest) {
  return take(rest, rest.find('\n'));
}

}  // namespace

std::string digest_of(std::span<const std::string_view> fields) { return digest(body_of(fields)); }

std::string seal(std::string_view title, std::span<const std::string_view> fields) {
  std::string file = body_of(fields);
  file.insert(0, fmt::format("{}\n{}\n", title, digest(file)));
  return file;
}

std::optional<std::vector<std::string_view>> unseal(std::string_view title, std::string_view file,
                                                    std::size_t max_fields) {
  if (take_line(file) != title) return std::nullopt;
  if (const auto checksum = take_line(file); checksum != digest(file)) return std::nullopt;
  std::vector<std::string_view> fields;
  while (!file.empty()) {
    const auto length = parse_integer<std::size_t>(take_line(file).value_or(""));
    const auto field = length ? take(file, *length) : std::nullopt;
    if (!field || fields.size() == max_fields) return std::nullopt;
    fields.push_back(*field);
  }
  return fields;
}

void write_sealed(const OpenFile& file, std::string_view title,
                  const std::function<void(const TakeField&)>& give_fields) {
  RunningDigest checksum;
  const auto write_head = [&] { file.write(fmt::format("{}\n{}\n", title, checksum.digits())); };
  write_head();  // It keeps the room for the real checksum.
  give_fields([&](std::string_view field) {
    const std::string framed = body_of({&field, 1});
    checksum.add(framed);
    file.write(framed);
  });
  file.rewind();
  write_head();
}

bool is_sealed(std::istream& file, std::string_view title) {
  file.clear();
  if (short_line(file.seekg(0)) != title) return false;
  const std::string wanted = short_line(file);
  RunningDigest checksum;
  for (std::string chunk(1 << 16, '\0'); file.read(chunk.data(), std::ssize(chunk)).gcount() != 0;)
    checksum.add(std::string_view(chunk).substr(0, file.gcount()));
  return checksum.digits() == wanted;
}

bool read_fields(std::istream& file, const TakeField& take_field) {
  file.clear();
  const std::streamoff end = file.seekg(0, std::ios::end).tellg();
  if (short_line(file.seekg(0)).empty() || short_line(file).empty()) return false;
  for (std::string field; file.tellg() != end; take_field(field)) {
    const auto length = parse_integer<std::streamoff>(short_line(file));
    if (!length || *length < 0 || *length >= end - file.tellg()) return false;
    field.resize(*length);
    if (file.read(field.data(), *length).get() != '\n') return false;
  }
  return true;
}

}  // namespace nereid::jit
