// The library's operations, as the tools see them.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "autotune/operation.hpp"
#include "operations/trials/workload.hpp"

namespace nereid {

struct CatalogEntry {
  const autotune::Operation* operation;
  /// The keys of all calls with the workload's shape class, whatever their lengths.
  std::vector<Key> (*keys)(const Workload&, const Limits&);
  std::unique_ptr<Trial> (*trial)(Runtime&, const Workload&, Stream);
  std::string_view name = operation->name();  ///< A workload's `op`.
};

/// Some calls rest on work that is done once for all layers, and so is timed apart.
class PlannedTrial : public Trial {
 public:
  [[nodiscard]] virtual bool has_plan() const = 0;
  virtual void plan(Stream stream) = 0;
};

template <class Made>
std::unique_ptr<Trial> make_trial(Runtime& runtime, const Workload& workload, Stream stream) {
  return std::make_unique<Made>(runtime, workload, stream);
}

/// A key says nothing of lengths that are on the device, so its record must suit any. This trial
/// alternates between the workload and a batch of the other kind, even or skewed, with the same
/// key.
[[nodiscard]] std::unique_ptr<Trial> with_both_balances(
    const Workload& workload, const std::function<std::unique_ptr<Trial>(const Workload&)>& make);

[[nodiscard]] CatalogEntry append_entry();
[[nodiscard]] CatalogEntry flash_entry();
[[nodiscard]] CatalogEntry linear_entry();
[[nodiscard]] CatalogEntry merge_entry();
[[nodiscard]] CatalogEntry paged_entry();
[[nodiscard]] CatalogEntry rope_entry();
[[nodiscard]] CatalogEntry step_entry();
[[nodiscard]] CatalogEntry step_append_entry();

/// One entry for each kernel.
[[nodiscard]] std::span<const CatalogEntry> catalog();
/// Also those of a step, which runs other operations' kernels.
[[nodiscard]] const CatalogEntry& catalog_entry(std::string_view name);

/// A workload for each kernel that these run: a step is followed by its append.
[[nodiscard]] std::vector<Workload> by_kernel(const std::vector<Workload>& workloads);

/// The kernels with one config that calls of the workload's shape need.
[[nodiscard]] std::vector<jit::KernelSpec> untuned_specs(const Workload& workload,
                                                         const Chip& chip);

}  // namespace nereid
