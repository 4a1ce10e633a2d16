#pragma once

#include <algorithm>
#include <array>

#include "kernel_templates/kv_cache/params.h"
#include "nereid/key.hpp"
#include "nereid/paged.hpp"
#include "operations/kv_cache/attention.hpp"

namespace nereid {

/// What the code of new_tokens.cuh is specialised on, besides the cache's shape.
using TokenConstants = std::array<KernelConstant, 6>;

/// For a launch that writes nothing. They are those of the usual one that does, to share a kernel.
[[nodiscard]] TokenConstants idle_constants(const PagedShape& shape);

struct CheckedTokens {
  TokenConstants constants;
  kernel::NewTokens params;
};

/// For a step that has k and v. With rotary tables, `turned_q` is a dense tensor like q.
[[nodiscard]] CheckedTokens checked_tokens(const PagedShape& shape, const KvCacheArgs& args,
                                           const PagedCache& pool, const Tensor& turned_q);

/// How many jobs each sequence has.
[[nodiscard]] inline std::int64_t jobs_each(const KvCacheArgs& args) {
  return std::max(args.k ? args.k.size(1) : 0, args.cos ? args.q.size(1) : 0);
}

}  // namespace nereid
