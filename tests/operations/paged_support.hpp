// Builds paged calls from plain descriptions.
#pragma once

#include <vector>

#include "tests/operations/attention_support.hpp"

namespace nereid::test {

struct PagedRequest {
  int queries = 1;
  int keys = 0;
  int parent = -1;  ///< An earlier request, whose first `shared` keys are in the same pages.
  int shared = 0;
};

/// In bf16, with 4 query heads, 1 KV head of 64, and pages of 16. All that a sequence does not use
/// is stale: NaN in the pool, and -1 in the block table.
class PagedCall {
 public:
  static constexpr PagedShape shape = {
      .q_heads = 4, .kv_heads = 1, .head_dim = 64, .shared_prefixes = true};

  PagedCall(Runtime& runtime, const std::vector<PagedRequest>& requests);

  /// Runs on a poisoned output, and gives it.
  std::vector<double> run();
  void run_and_check();
  [[nodiscard]] std::size_t nans_in_rows(int begin, int end) const;
  void set(const Tensor& integers, const std::vector<double>& values);

  Workspace workspace;
  PagedPlan plan;
  PagedArgs args;
};

/// With few multiprocessors, small inputs already give each block several ranges and tiles.
[[nodiscard]] Runtime& narrow_runtime();

/// A kernel takes far longer to compile than to check, so it gets several calls: CALLS_PER_KERNEL.
void for_each_call(const std::function<void(Runtime&)>& check);
/// Each is a subcase, named by its number.
void for_each_class(int first, int end, const std::function<void(int)>& check);

}  // namespace nereid::test
