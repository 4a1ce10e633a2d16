// The keys of a config.json that bear on attention, under the names that model families give them.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace nereid::cli {

/// Its other names, the one to prefer first.
[[nodiscard]] std::span<const std::string> aliases_of(std::string_view setting);

/// Whether its name speaks of another part of the model, or of a value that changes no kernel.
[[nodiscard]] bool is_harmless(std::string_view key);

/// Whether its name speaks of heads, windows, sinks or rotary, and the reader does not know it.
[[nodiscard]] bool is_unknown_attention_key(std::string_view key);

}  // namespace nereid::cli
