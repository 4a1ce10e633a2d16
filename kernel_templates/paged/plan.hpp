// What the paged launchers share.
#pragma once

#include "autotune/dispatcher.hpp"
#include "kernel_templates/attention/shape_class.hpp"
#include "kernel_templates/paged/params.h"
#include "nereid/paged.hpp"

namespace nereid {

struct PagedPlan::State {
  Runtime& runtime;
  autotune::Dispatcher& dispatcher;
  PagedShape shape;
  std::shared_ptr<void> partials;
  std::shared_ptr<hw::u32> arrivals;
  std::shared_ptr<kernel::PagedFaults> faults;

  [[nodiscard]] const autotune::Selection& select(const autotune::Operation& operation,
                                                  const autotune::Key& key, const Config* config,
                                                  Stream stream) const;
};

/// Of the calls that `prepare` loads for. It refers to the shape.
[[nodiscard]] AttentionClass class_of(const PagedShape& shape);
void check_cache(const PagedShape& shape, const PagedCache& cache);

[[nodiscard]] inline int value_dim_of(const PagedShape& shape) {
  return shape.value_dim != 0 ? shape.value_dim : shape.head_dim;
}

[[nodiscard]] kernel::Pool pool_of(const PagedCache& cache);

}  // namespace nereid
