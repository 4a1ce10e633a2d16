#pragma once

#include "nereid/jit_kernel.hpp"
#include "nereid/paged.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& prefix_search_kernel();
[[nodiscard]] Key prefix_search_key(const PagedShape& shape);
/// It does nothing unless the shape has shared prefixes.
void load_prefix_search(Runtime& runtime, const PagedShape& shape, Stream stream);

}  // namespace nereid
