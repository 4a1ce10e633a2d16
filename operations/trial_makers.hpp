// What tuning at first use runs on. operations/trials/ defines these, and nothing else of it is
// known here.
#pragma once

#include "nereid/trial.hpp"

namespace nereid {

using TrialMaker = std::unique_ptr<Trial>(Runtime& runtime, const Key& key, Stream stream);

TrialMaker append_trial, flash_trial, merge_trial, paged_trial, rope_trial;

}  // namespace nereid
