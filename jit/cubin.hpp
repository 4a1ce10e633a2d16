// What a cubin says of itself, read with no driver.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace nereid::jit {

/// The driver takes a cubin with no length. The tables come last, so a file that holds them has not
/// been cut short.
[[nodiscard]] bool is_whole_cubin(std::string_view cubin);

/// The bytes of each of a kernel's parameters, in order, as the driver will read them. It gives
/// nothing if the cubin has no such kernel, or is damaged.
[[nodiscard]] std::optional<std::vector<int>> parameter_sizes(std::string_view cubin,
                                                              std::string_view kernel);

}  // namespace nereid::jit
