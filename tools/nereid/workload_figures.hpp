// The figures of a workload that users write and read: its lengths, and its arithmetic.
#pragma once

#include <algorithm>
#include <charconv>
#include <sstream>

#include "operations/trials/workload.hpp"
#include "support/fail.hpp"

namespace nereid {

/// From words of the form COUNTxQUERIES:KEYS, such as "1x1024:4096 63x1:2048".
[[nodiscard]] inline std::vector<Sequence> parse_sequences(std::string_view text) {
  constexpr std::int64_t most_sequences = 1 << 20;
  std::vector<Sequence> sequences;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    require(word.find('\0') == std::string::npos, "{:?} is not COUNTxQUERIES:KEYS", word);
    const char* at = word.c_str();
    const auto number_before = [&](char separator) {
      int number = 0;
      const auto [end, error] = std::from_chars(at, word.c_str() + word.size(), number);
      require(error == std::errc() && number >= 1 && *end == separator,
              "'{}' is not COUNTxQUERIES:KEYS with each from 1 to 2^31 - 1, as in 4x1:2048", word);
      at = end + 1;
      return number;
    };
    const int count = number_before('x');
    const Sequence sequence{number_before(':'), number_before('\0')};
    require(std::ssize(sequences) + count <= most_sequences, "a workload has {} sequences at most",
            most_sequences);
    sequences.insert(sequences.end(), count, sequence);
  }
  require(!sequences.empty(), "there are no sequences; give some, as in 4x1:2048");
  return sequences;
}

[[nodiscard]] inline double flops_of(const Workload& workload) {
  if (workload.op == "linear") {
    return 2 * static_cast<double>(workload.query_tokens()) * workload.linear.inputs *
           workload.linear.outputs;
  }
  if (workload.op != "flash" && !workload.attends_over_pages()) return 0;
  const auto triangle = [](std::int64_t side) {
    return side > 0 ? static_cast<double>(side) * static_cast<double>(side + 1) / 2 : 0;
  };
  double pairs = 0;
  for (const auto& [queries, keys] : workload.sequences) {
    const auto seeing = static_cast<double>(workload.causal ? std::min(queries, keys) : queries);
    pairs += seeing * (static_cast<double>(keys) - (workload.causal ? (seeing - 1) / 2 : 0));
    if (workload.features.window < 0) continue;
    const std::int64_t hidden_from_last = keys - 1 - workload.features.window;
    pairs -= triangle(hidden_from_last) - triangle(hidden_from_last - queries);
  }
  return 2 * pairs * workload.q_heads * (workload.head_dim + workload.value_width());
}

}  // namespace nereid
