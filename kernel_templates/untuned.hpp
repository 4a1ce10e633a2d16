// The kernels that have no config, and so no tuning key.
#pragma once

#include <vector>

#include "jit/kernel_spec.hpp"
#include "kernel_templates/trial/workload.hpp"
#include "nereid/paged.hpp"

namespace nereid {

[[nodiscard]] jit::KernelSpec prefix_search_spec(const PagedShape& shape);
[[nodiscard]] jit::KernelSpec page_copy_spec(const PagedShape& shape);

/// Those that calls of the workload's shape need.
[[nodiscard]] std::vector<jit::KernelSpec> untuned_specs(const Workload& workload);

}  // namespace nereid
