// What the paged launchers share.
#pragma once

#include "autotune/dispatcher.hpp"
#include "jit/growing_memory.hpp"
#include "kernel_templates/paged/params.h"
#include "nereid/paged.hpp"
#include "operations/attention/shape_class.hpp"

namespace nereid {

/// Where the parts of a plan's device memory start, in bytes. The counters come first.
struct PagedWorkspace {
  std::size_t arrivals;
  std::size_t prefix_plan;
  std::size_t partials;
  std::size_t prefill_rows;
  std::size_t prefix_rows;
  std::size_t end;
  int prefix_slots = 0;

  PagedWorkspace(const PagedShape& shape, std::size_t blocks);
};

struct PagedPlan::State {
  Runtime& runtime;
  autotune::Dispatcher& dispatcher;
  PagedShape shape;
  std::shared_ptr<void> memory;
  PagedWorkspace layout;
  std::shared_ptr<kernel::PagedFaults> faults;
  bool has_searched = false;
  jit::GrowingMemory queries{};  ///< A step's, after norm and rotary, where `out` cannot hold them.

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory.get()) + offset);
  }

  /// Refuses a stream of another context.
  [[nodiscard]] const Selection& select(const JitKernel& kernel, const Key& key,
                                        const Config* config, Stream stream) const;
};

/// Of the calls that `prepare` loads for. It refers to the shape.
[[nodiscard]] AttentionClass class_of(const PagedShape& shape);
void check_cache(const PagedShape& shape, const PagedCache& cache);

[[nodiscard]] inline int value_dim_of(const PagedShape& shape) {
  return shape.value_dim != 0 ? shape.value_dim : shape.head_dim;
}

[[nodiscard]] inline kernel::Pool pool_of(const PagedCache& cache) {
  const auto by_slot = [](const Tensor& pages) {
    return kernel::Rows{pages.data(), pages.stride(0), pages.stride(2), pages.stride(1),
                        pages.stride(3)};
  };
  return {by_slot(cache.k), by_slot(cache.v), static_cast<int>(cache.k.size(0))};
}

}  // namespace nereid
