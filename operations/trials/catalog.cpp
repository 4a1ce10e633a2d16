#include "operations/trials/catalog.hpp"

#include <array>

#include "operations/trials/trial_parts.hpp"
#include "operations/untuned.hpp"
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
  const auto add = [&](const Untuned& each) {
    const autotune::Operation& operation = each.kernel.operation();
    specs.push_back(operation.spec(each.key, operation.default_config(each.key, chip), chip));
  };
  const PagedShape shape = paged_shape_of(workload);
  add(page_copy(shape));
  add(token_move(shape));
  add(step_writer(shape));
  if (shape.shared_prefixes) add(prefix_search(shape));
  return specs;
}

}  // namespace nereid
