#include "operations/trials/catalog.hpp"

#include <array>

#include "operations/page_pool/page_copy.hpp"
#include "operations/paged/prefix_search.hpp"
#include "operations/trials/paged/trial_parts.hpp"
#include "support/fail.hpp"

namespace nereid {

std::span<const CatalogEntry> catalog() {
  static const std::array entries = {rope_entry(), flash_entry(), paged_entry(), append_entry(),
                                     merge_entry()};
  return entries;
}

const CatalogEntry& catalog_entry(std::string_view name) {
  std::vector<std::string_view> names;
  for (const CatalogEntry& entry : catalog()) {
    if (entry.operation->name() == name) return entry;
    names.push_back(entry.operation->name());
  }
  fail(ErrorCode::invalid_argument, "operation '{}' is none of {}", name, fmt::join(names, ", "));
}

std::vector<jit::KernelSpec> untuned_specs(const Workload& workload, const Chip& chip) {
  if (workload.op != "paged") return {};
  std::vector<jit::KernelSpec> specs;
  const auto add = [&](const JitKernel& kernel, const Key& key) {
    const autotune::Operation& operation = kernel.operation();
    specs.push_back(operation.spec(key, operation.default_config(key, chip), chip));
  };
  const PagedShape shape = paged_shape_of(workload);
  add(page_copy_kernel(), page_copy_key(shape));
  if (shape.shared_prefixes) add(prefix_search_kernel(), prefix_search_key(shape));
  return specs;
}

}  // namespace nereid
