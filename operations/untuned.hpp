// The kernels that have one config, and one key for each paged shape.
#pragma once

#include "nereid/jit_kernel.hpp"
#include "nereid/paged.hpp"

namespace nereid {

struct Untuned {
  const JitKernel& kernel;
  Key key;

  /// After this, even its first launch is warm.
  const Selection& load(Runtime& runtime, Stream stream) const {
    kernel.prepare(runtime, std::span(&key, 1), stream);
    return kernel.select(runtime, key, nullptr, stream);
  }
};

/// Each block copies one page of one layer.
[[nodiscard]] Untuned page_copy(const PagedShape& shape);
/// Each block moves one branch's accepted drafts in one layer.
[[nodiscard]] Untuned token_move(const PagedShape& shape);
/// Writes the tensors of a page pool's step.
[[nodiscard]] Untuned step_writer(const PagedShape& shape);
[[nodiscard]] Untuned prefix_search(const PagedShape& shape);

}  // namespace nereid
