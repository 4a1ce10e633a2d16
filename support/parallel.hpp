#pragma once

#include <cstddef>
#include <functional>

namespace nereid {

/// Calls `work(0)` to `work(count - 1)` on the cores that this process may use. After an
/// exception no more calls start, and the first one is rethrown.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace nereid
