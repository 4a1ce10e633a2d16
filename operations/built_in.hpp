// The kernels and keys of the library's operations, and what their definitions share.
#pragma once

#include "nereid/append.hpp"
#include "nereid/flash.hpp"
#include "nereid/jit_kernel.hpp"
#include "nereid/merge.hpp"
#include "nereid/rope.hpp"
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

[[nodiscard]] const JitKernel& append_kernel();
[[nodiscard]] Key key_of(const PagedShape& shape, const AppendArgs& args);
[[nodiscard]] std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::vector<Key> append_keys(const RotaryAppendShape& shape, const Limits& limits);

[[nodiscard]] const JitKernel& flash_kernel();
[[nodiscard]] Key key_of(const FlashArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const FlashShape& shape, const Limits& limits);

/// Whether its kernel can share a tile's keys among a cluster. It takes a config or a selection.
[[nodiscard]] bool splits_keys(const auto& config) { return config["SPLITS_KEYS"] != 0; }

[[nodiscard]] const JitKernel& merge_kernel();
[[nodiscard]] Key key_of(const MergeArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const MergeShape& shape, const Limits& limits);

[[nodiscard]] const JitKernel& rope_kernel();
[[nodiscard]] Key key_of(const RopeArgs& args);
/// The shape's constants, then an operation's `own`. `rope_shape_of` reads the shape back.
[[nodiscard]] Key rotary_key(const RopeShape& shape, Key::List own, KernelConstant size);
[[nodiscard]] RopeShape rope_shape_of(const Key& key);
[[nodiscard]] std::vector<Key> reachable_keys(const RopeShape& shape, const Limits& limits);

}  // namespace nereid
