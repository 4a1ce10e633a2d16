// What the trials of paged attention and append share.
#pragma once

#include "nereid/paged.hpp"
#include "operations/trials/attention/trial_parts.hpp"

namespace nereid {

[[nodiscard]] PagedShape paged_shape_of(const Workload& workload);

[[nodiscard]] std::vector<double> shuffled_pages(std::int64_t count);

}  // namespace nereid
