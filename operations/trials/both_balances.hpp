#pragma once

#include "nereid/trial.hpp"
#include "operations/trials/workload.hpp"

namespace nereid {

/// A key says nothing of lengths that are on the device, so its record must suit any. This trial
/// alternates between the workload and a batch of the other kind, even or skewed, with the same
/// key.
[[nodiscard]] std::unique_ptr<Trial> with_both_balances(
    const Workload& workload, const std::function<std::unique_ptr<Trial>(const Workload&)>& make);

}  // namespace nereid
