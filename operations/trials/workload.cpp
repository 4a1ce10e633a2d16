#include "operations/trials/workload.hpp"

#include <algorithm>
#include <cmath>

#include "support/dtype.hpp"

namespace nereid {

std::int64_t Workload::query_tokens() const {
  std::int64_t tokens = 0;
  for (const Sequence& sequence : sequences) tokens += sequence.queries;
  return tokens;
}

double Workload::bytes() const {
  const auto queries = static_cast<double>(query_tokens());
  if (op == "merge") return 3 * queries * q_heads * head_dim * size_of(dtype);
  if (op == "linear") {
    const double weights = static_cast<double>(linear.inputs) * linear.outputs;
    return weights * (linear.bits / 8.0 + 2.0 / linear.group_size) +
           queries * (linear.inputs + linear.outputs) * size_of(dtype);
  }
  if (op == "append")
    return 2 * queries * kv_heads * head_dim * (size_of(dtype) + size_of(kv_dtype));
  double keys = shared_prefix;
  for (const Sequence& sequence : sequences) {
    keys += static_cast<double>(op == "rope" ? sequence.queries : sequence.keys - shared_prefix);
  }
  return (queries * q_heads * size_of(dtype) + keys * kv_heads * size_of(kv_dtype)) *
         (head_dim + value_width());
}

std::int64_t Workload::copies() const {
  return timed ? static_cast<std::int64_t>(std::clamp(std::ceil(400e6 / bytes()), 2.0, 64.0)) : 1;
}

}  // namespace nereid
