#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "jit/toolchain.hpp"

namespace nereid::jit {

/// A compiled kernel, and how it was made.
///
/// As a file: the line "nereid kernel 1", the XXH3-128 of the rest as 32 hex digits, then each text
/// below as a little-endian 64-bit length and its bytes. The driver takes a cubin with no length,
/// so nothing is loaded before the checksum has passed.
struct CacheEntry {
  std::string key;
  std::string kernel;
  std::string constants;
  std::string arch;
  std::string source;
  Build build;

  [[nodiscard]] std::string serialise() const;
  /// Gives nothing for a file that is damaged, or of another format.
  [[nodiscard]] static std::optional<CacheEntry> parse(std::string_view file);

  /// From the assembler's report. They are 0 in the interpreter.
  [[nodiscard]] int registers() const;
  [[nodiscard]] int spilled_bytes() const;
};

/// 32 hex digits.
[[nodiscard]] std::string cache_key(const Recipe& recipe);

}  // namespace nereid::jit
