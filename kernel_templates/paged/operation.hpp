#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/paged.hpp"

namespace nereid {

void paged_attention(const PagedPlan::State& state, const PagedArgs& args, Stream stream);

[[nodiscard]] const JitKernel& paged_kernel();
[[nodiscard]] Key key_of(const PagedShape& shape, const PagedArgs& args);
[[nodiscard]] std::vector<Key> paged_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::unique_ptr<Trial> paged_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry paged_entry();

}  // namespace nereid
