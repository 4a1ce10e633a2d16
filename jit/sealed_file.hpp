// The container of cache entries and bundles: a title line, a line with the XXH3-128 of the rest,
// then each field as a line with its length in decimal, its bytes and a newline.
#pragma once

#include <cstddef>
#include <functional>
#include <istream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.hpp"

namespace nereid::jit {

constexpr std::size_t digest_digits = 32;

/// In lower-case hex.
[[nodiscard]] std::string digest_of(std::span<const std::string_view> fields);

[[nodiscard]] std::string seal(std::string_view title, std::span<const std::string_view> fields);

/// The fields point into `file`. Gives nothing if it is damaged, has another title or has more
/// than `max_fields`.
[[nodiscard]] std::optional<std::vector<std::string_view>> unseal(std::string_view title,
                                                                  std::string_view file,
                                                                  std::size_t max_fields);

// The same for a file that is too large to hold: one field at a time.

using TakeField = std::function<void(std::string_view field)>;

/// `give_fields` passes each field to its argument. The file must be empty.
void write_sealed(const OpenFile& file, std::string_view title,
                  const std::function<void(const TakeField&)>& give_fields);

/// Whether the file has this title and its checksum. It reads from the start.
[[nodiscard]] bool is_sealed(std::istream& file, std::string_view title);

/// Reads the fields of a file that `is_sealed`. It gives false at one whose length is wrong.
[[nodiscard]] bool read_fields(std::istream& file, const TakeField& take_field);

}  // namespace nereid::jit
