#pragma once

#include "kernel_templates/catalog.hpp"
#include "kernel_templates/paged/params.h"
#include "nereid/paged.hpp"

namespace nereid {

/// A call that has passed its checks. Its params have no tensor maps and no working memory yet.
struct PagedLaunch {
  Key key;
  kernel::PagedParams params;
};

/// For a batch that `cache` describes, in place of lengths. With no block table, each page of the
/// pool is the whole row of a sequence, and the key has the usual page size.
[[nodiscard]] PagedLaunch describe_paged(const PagedShape& shape, const PagedArgs& args,
                                         const kernel::CacheBatch& cache, std::int64_t sequences,
                                         int multiprocessors);
/// Makes the tensor maps, if the kernel takes any, and gives its grid.
[[nodiscard]] Grid fit_to_kernel(kernel::PagedParams& params, const Selection& selection,
                                 const PagedShape& shape, const PagedArgs& args);

[[nodiscard]] KernelDefinition paged_definition();
[[nodiscard]] const JitKernel& paged_kernel();
[[nodiscard]] Key key_of(const PagedShape& shape, const PagedArgs& args);
[[nodiscard]] std::vector<Key> paged_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::unique_ptr<Trial> paged_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry paged_entry();

}  // namespace nereid
