#include "jit/cache_entry.hpp"

#include <xxhash.h>

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <cstring>

#include <fmt/format.h>

namespace nereid::jit {
namespace {

constexpr std::string_view magic = "nereid kernel 1\n";
constexpr std::size_t digest_digits = 32;

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

void append_field(std::string& bytes, std::string_view field) {
  static_assert(std::endian::native == std::endian::little);
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{field.size()});
  bytes.append(length.data(), length.size()).append(field);
}

auto fields_of(auto& entry) {
  return std::array{&entry.key,       &entry.kernel,    &entry.constants,
                    &entry.arch,      &entry.source,    &entry.build.compiler,
                    &entry.build.log, &entry.build.ptx, &entry.build.binary};
}

int number_before(std::string_view log, std::string_view words) {
  const std::size_t end = log.find(words);
  if (end == std::string_view::npos) return 0;
  int number = 0;
  std::from_chars(log.data() + (log.rfind(' ', end - 1) + 1), log.data() + end, number);
  return number;
}

}  // namespace

std::string CacheEntry::serialise() const {
  std::string body;
  for (const std::string* field : fields_of(*this)) append_field(body, *field);
  return fmt::format("{}{}{}", magic, digest(body), body);
}

std::optional<CacheEntry> CacheEntry::parse(std::string_view file) {
  if (!file.starts_with(magic) || file.size() < magic.size() + digest_digits) return std::nullopt;
  std::string_view body = file.substr(magic.size() + digest_digits);
  if (file.substr(magic.size(), digest_digits) != digest(body)) return std::nullopt;
  CacheEntry entry;
  for (std::string* field : fields_of(entry)) {
    std::uint64_t length = 0;
    if (body.size() < sizeof length) return std::nullopt;
    std::memcpy(&length, body.data(), sizeof length);
    body.remove_prefix(sizeof length);
    if (body.size() < length) return std::nullopt;
    *field = body.substr(0, length);
    body.remove_prefix(length);
  }
  return entry;
}

int CacheEntry::registers() const { return number_before(build.log, " registers"); }

int CacheEntry::spilled_bytes() const { return number_before(build.log, " bytes spill stores"); }

std::string cache_key(const Recipe& recipe) {
  std::string bytes;
  append_field(bytes, recipe.arch);
  append_field(bytes, recipe.source);
  for (const std::string& flag : recipe.flags) append_field(bytes, flag);
  return digest(bytes);
}

}  // namespace nereid::jit
