#include "jit/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

namespace nereid::jit {
namespace {

/// Whatever of them lies outside the text is left out.
std::string_view bytes_at(std::string_view text, std::size_t offset, std::size_t count) {
  return text.substr(std::min(offset, text.size()), count);
}

/// Whatever of it lies outside the text is zero.
template <class T>
T read_at(std::string_view text, std::size_t offset = 0) {
  T value{};
  bytes_at(text, offset, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::optional<std::string_view> find_section(std::string_view elf, const std::string& name) {
  const auto header = read_at<Elf64_Ehdr>(elf);
  const auto section = [&](std::size_t index) {
    return read_at<Elf64_Shdr>(elf, header.e_shoff + index * header.e_shentsize);
  };
  const auto content = [&](const Elf64_Shdr& of) {
    return bytes_at(elf, of.sh_offset, of.sh_size);
  };
  const std::string_view names = content(section(header.e_shstrndx));
  const std::string wanted = name + '\0';
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    if (bytes_at(names, section(index).sh_name, wanted.size()) == wanted)
      return content(section(index));
  }
  return std::nullopt;
}

/// The section `.nv.info.<kernel>` is a list of these.
struct Attribute {
  static constexpr std::uint8_t has_payload = 4;      // EIFMT_SVAL
  static constexpr std::uint8_t parameter = 0x17;     // EIATTR_KPARAM_INFO
  static constexpr std::uint8_t parameter_v2 = 0x45;  // EIATTR_KPARAM_INFO_V2

  std::uint8_t format;
  std::uint8_t kind;
  std::uint16_t value;  ///< Or the bytes of the payload that follows.
};

struct ParameterPayload {
  std::uint32_t symbol;
  std::uint16_t ordinal;
  std::uint16_t offset;
  std::uint32_t size_and_flags;
};

}  // namespace

bool is_whole_cubin(std::string_view cubin) {
  const auto header = read_at<Elf64_Ehdr>(cubin);
  const auto holds = [&](std::size_t offset, std::size_t count, std::size_t bytes_each) {
    return offset <= cubin.size() && count * bytes_each <= cubin.size() - offset;
  };
  return cubin.starts_with(ELFMAG) && cubin.size() >= sizeof header &&
         holds(header.e_shoff, header.e_shnum, header.e_shentsize) &&
         holds(header.e_phoff, header.e_phnum, header.e_phentsize);
}

std::optional<std::vector<int>> parameter_sizes(std::string_view cubin, std::string_view kernel) {
  const auto section = find_section(cubin, ".nv.info." + std::string(kernel));
  if (!section) return std::nullopt;
  std::map<std::size_t, int> by_ordinal;
  for (std::size_t at = 0; at < section->size();) {
    const auto [format, kind, value] = read_at<Attribute>(*section, at);
    at += sizeof(Attribute);
    if (format != Attribute::has_payload) continue;
    const auto payload = read_at<ParameterPayload>(*section, at);
    if (kind == Attribute::parameter) by_ordinal[payload.ordinal] = payload.size_and_flags >> 18;
    if (kind == Attribute::parameter_v2)
      by_ordinal[payload.ordinal] = payload.size_and_flags & 0xffff;
    at += value;
  }
  std::vector<int> sizes;
  for (const auto& [ordinal, bytes] : by_ordinal) {
    if (ordinal != sizes.size()) return std::nullopt;
    sizes.push_back(bytes);
  }
  return sizes;
}

}  // namespace nereid::jit
