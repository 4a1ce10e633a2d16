#include "operations/trials/catalog.hpp"

#include <algorithm>
#include <array>

#include "operations/linear/operation.hpp"
#include "operations/trials/linear.hpp"
#include "operations/trials/trial_parts.hpp"
#include "operations/untuned.hpp"
#include "support/fail.hpp"

namespace nereid {

std::span<const CatalogEntry> catalog() {
  static const std::array entries = {rope_entry(),   flash_entry(), paged_entry(),
                                     append_entry(), merge_entry(), linear_entry()};
  return entries;
}

const CatalogEntry& catalog_entry(std::string_view name) {
  static const std::array steps = {step_entry(), step_append_entry()};
  std::vector<std::string_view> names;
  for (const auto entries : {catalog(), std::span<const CatalogEntry>(steps)}) {
    for (const CatalogEntry& entry : entries) {
      if (entry.name == name) return entry;
      names.push_back(entry.name);
    }
  }
  fail(ErrorCode::invalid_argument, "operation '{}' is none of {}", name, fmt::join(names, ", "));
}

std::vector<Workload> by_kernel(const std::vector<Workload>& workloads) {
  std::vector<Workload> all;
  for (const Workload& workload : workloads) {
    all.push_back(workload);
    if (workload.op != "step") continue;
    Workload& append = all.emplace_back(workload);
    append.op = "step-append";
    append.name += " (append)";
  }
  return all;
}

std::vector<jit::KernelSpec> untuned_specs(const Workload& workload, const Chip& chip) {
  std::vector<jit::KernelSpec> specs;
  const auto add = [&](const Untuned& each) {
    const autotune::Operation& operation = each.kernel.operation();
    specs.push_back(operation.spec(each.key, operation.default_config(each.key, chip), chip));
  };
  if (workload.op == "linear")
    std::ranges::for_each(untuned_kernels_of(linear_shape_of(workload)), add);
  if (!workload.attends_over_pages()) return specs;
  const PagedShape shape = paged_shape_of(workload);
  add(page_copy(shape));
  add(token_move(shape));
  add(step_writer(shape));
  if (shape.shared_prefixes) add(prefix_search(shape));
  return specs;
}

}  // namespace nereid
