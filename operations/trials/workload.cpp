#include "operations/trials/workload.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <sstream>

#include "support/fail.hpp"

namespace nereid {

std::vector<Sequence> parse_sequences(std::string_view text) {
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

std::int64_t Workload::query_tokens() const {
  std::int64_t tokens = 0;
  for (const Sequence& sequence : sequences) tokens += sequence.queries;
  return tokens;
}

double Workload::bytes() const {
  const auto queries = static_cast<double>(query_tokens());
  if (op == "merge") return 3 * queries * q_heads * head_dim * size_of(dtype);
  if (op == "append")
    return 2 * queries * kv_heads * head_dim * (size_of(dtype) + size_of(kv_dtype));
  double keys = shared_prefix;
  for (const Sequence& sequence : sequences) {
    keys += static_cast<double>(op == "rope" ? sequence.queries : sequence.keys - shared_prefix);
  }
  return (queries * q_heads * size_of(dtype) + keys * kv_heads * size_of(kv_dtype)) *
         (head_dim + value_width());
}

double Workload::flops() const {
  if (op != "flash" && op != "paged") return 0;
  const auto triangle = [](std::int64_t side) {
    return side > 0 ? static_cast<double>(side) * static_cast<double>(side + 1) / 2 : 0;
  };
  double pairs = 0;
  for (const auto& [queries, keys] : sequences) {
    const auto seeing = static_cast<double>(causal ? std::min(queries, keys) : queries);
    pairs += seeing * (static_cast<double>(keys) - (causal ? (seeing - 1) / 2 : 0));
    if (features.window < 0) continue;
    const std::int64_t hidden_from_last = keys - 1 - features.window;
    pairs -= triangle(hidden_from_last) - triangle(hidden_from_last - queries);
  }
  return 2 * pairs * q_heads * (head_dim + value_width());
}

std::int64_t Workload::copies() const {
  return timed ? static_cast<std::int64_t>(std::clamp(std::ceil(400e6 / bytes()), 2.0, 64.0)) : 1;
}

}  // namespace nereid
