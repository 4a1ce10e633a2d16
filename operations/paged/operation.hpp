#pragma once

#include "autotune/dispatcher.hpp"
#include "kernel_templates/paged/params.h"
#include "nereid/paged.hpp"
#include "operations/built_in.hpp"

namespace nereid {

/// The values of a key's CACHE_BATCH.
constexpr int cache_pages = 1;
constexpr int whole_rows = 2;

/// Checks a call whose batch `cache` describes, in place of lengths, and sets all of `params` but
/// the tensor maps and the working memory. With no block table, each page of the pool is the whole
/// row of a sequence, and the key has the usual page size.
[[nodiscard]] Key describe_paged(kernel::PagedParams& params, const PagedShape& shape,
                                 const PagedArgs& args, const kernel::CacheBatch& cache,
                                 std::int64_t sequences, const autotune::Dispatcher& dispatcher);

/// Checks a call of `paged_attention`, and sets all of `params` but the tensor maps.
[[nodiscard]] Key describe_paged(kernel::PagedParams& params, const PagedPlan& plan,
                                 const PagedArgs& args);

struct PagedGrid {
  Grid grid;
  int cluster_blocks;
};

/// Makes the tensor maps, if the kernel takes any, and gives its grid.
[[nodiscard]] PagedGrid fit_to_kernel(kernel::PagedParams& params, const Selection& selection,
                                      const PagedShape& shape, const PagedArgs& args);

/// The sizes of such a key are its query `rows`, and the most `queries` of a sequence.
[[nodiscard]] bool only_prefills(const Key& key);
[[nodiscard]] bool has_offsets(const Key& key);

[[nodiscard]] const JitKernel& paged_kernel();
[[nodiscard]] Key key_of(const PagedPlan& plan, const PagedArgs& args);
[[nodiscard]] std::vector<Key> paged_keys(const PagedShape& shape, const Limits& limits);

}  // namespace nereid
