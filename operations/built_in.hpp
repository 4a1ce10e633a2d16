// What the definitions of the library's operations share.
#pragma once

#include "nereid/jit_kernel.hpp"
#include "support/embedded.hpp"
#include "support/lasting.hpp"

namespace nereid {

/// What tuning at first use runs on. operations/trials/ defines these, and nothing else of it is
/// known here.
using TrialMaker = std::unique_ptr<Trial>(Runtime& runtime, const Key& key, Stream stream);
TrialMaker append_trial, flash_trial, merge_trial, paged_trial, rope_trial;

/// The kernel takes one `Params`. The operation's name also names its records, and the folder of
/// its configs.
template <class Params>
[[nodiscard]] const JitKernel& built_in(KernelDefinition own) {
  own.record_name = own.name;
  own.configs_yaml = embedded_files().at("kernel_templates/" + own.name + "/configs.yaml");
  own.name = "nereid_" + own.name;
  own.parameters = {{"params", struct_type<Params>()}};
  own.launch_pdl = true;
  return lasting<JitKernel>(std::move(own));
}

}  // namespace nereid
