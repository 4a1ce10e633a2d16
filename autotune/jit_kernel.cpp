#include "nereid/jit_kernel.hpp"

#include <algorithm>

#include "autotune/meta.hpp"
#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

using autotune::Dispatcher;
using autotune::Operation;
using autotune::trial_for;

/// The call's key, and each with smaller sizes that has a config left.
std::vector<Key> keys_up_to(const Operation& operation, const KernelCall& largest,
                            const Chip& chip) {
  require(largest.config == nullptr, "only the definition's configs are covered, not a call's");
  jit::PackedArguments packed;
  std::vector<Key> keys = {operation.key_of(largest, packed)};
  for (std::size_t axis = 0; axis < keys[0].sizes().size(); ++axis) {
    // The list grows as it is walked, until this size has been halved down to 1.
    for (std::size_t index = 0; index < keys.size(); ++index) {
      const auto size = std::get<std::int64_t>(keys[index].sizes()[axis].value());
      if (size > 1) keys.emplace_back(keys[index]).set_size(axis, size / 2);
    }
  }
  const auto has_no_config = [&](const Key& key) {
    return !autotune::succeeds([&] { return operation.default_config(key, chip); });
  };
  keys.erase(std::remove_if(keys.begin() + 1, keys.end(), has_no_config), keys.end());
  return keys;
}

Choice tune_on(const MakeTrial& make_trial, const Operation& operation, Runtime& runtime,
               const Key& key, Stream stream) {
  Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  dispatcher.device()->require_timer();
  require(!dispatcher.device()->is_capturing(stream), "nothing can be tuned during a capture");
  if (operation.has_several_configs()) {
    const std::unique_ptr<Trial> trial = make_trial ? make_trial(runtime, key, stream) : nullptr;
    require(trial != nullptr, "{} has no trial, so it can only be tuned on a call",
            operation.name());
    dispatcher.tune(operation, key, *trial);
  }
  return dispatcher.select(operation, key, nullptr, {}, stream).choice();
}

}  // namespace

JitKernel::JitKernel(KernelDefinition definition)
    : operation_(std::make_shared<Operation>(std::move(definition))) {}

const Selection& JitKernel::select(Runtime& runtime, const Key& key, const Config* config,
                                   Stream stream) const {
  return runtime.state().dispatcher(stream).select(*operation_, key, config,
                                                   operation_->definition().trial, stream);
}

Choice JitKernel::tune(Runtime& runtime, const Key& key, Stream stream) const {
  return tune_on(operation_->definition().trial, *operation_, runtime, key, stream);
}

void JitKernel::prepare(Runtime& runtime, std::span<const Key> keys, Stream stream) const {
  Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  dispatcher.prepare(*operation_, keys);
  if (operation_->definition().uses_counter) dispatcher.counters().prepare(stream);
}

void JitKernel::compile(Runtime& runtime, std::span<const Key> keys,
                        const std::string& arch) const {
  const Chip chip = Chip::named(arch);
  const jit::Nvrtc nvrtc(chip, runtime.options().nvrtc, 0);
  const std::vector<jit::KernelSpec> specs = operation_->distinct_specs(
      keys, chip, [&](const Key& key) { return operation_->candidates(key, chip); });
  parallel_for(specs.size(), [&](std::size_t index) {
    std::ignore = runtime.state().disk().find_or_build(specs[index], nvrtc);
  });
}

void JitKernel::launch(Runtime& runtime, const KernelCall& call, Stream stream) const {
  const KernelDefinition& definition = operation_->definition();
  require(call.grid || definition.grid, "{} has no grid, so the call must give one",
          definition.name);
  jit::PackedArguments packed;
  const Key key = operation_->key_of(call, packed);
  Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  const Selection& selection =
      dispatcher.select(*operation_, key, call.config, trial_for(*this, call), stream);
  const autotune::NamedValues meta(key, selection.config(), dispatcher.device()->chip(),
                                   selection.constants(), &operation_->signature(), &call);
  selection.launch_packed(call.grid ? *call.grid : definition.grid(meta), packed, stream, 1);
}

Choice JitKernel::choice_for(Runtime& runtime, const KernelCall& call, Stream stream) const {
  jit::PackedArguments packed;
  const Key key = operation_->key_of(call, packed);
  return runtime.state()
      .dispatcher(stream)
      .select(*operation_, key, call.config, trial_for(*this, call), stream)
      .choice();
}

Choice JitKernel::tune(Runtime& runtime, const KernelCall& call, Stream stream) const {
  require(call.config == nullptr, "tune chooses the config, so the call cannot give one");
  jit::PackedArguments packed;
  const Key key = operation_->key_of(call, packed);
  return tune_on(trial_for(*this, call), *operation_, runtime, key, stream);
}

void JitKernel::prepare(Runtime& runtime, const KernelCall& largest, Stream stream) const {
  const Chip& chip = runtime.state().dispatcher(stream).device()->chip();
  prepare(runtime, keys_up_to(*operation_, largest, chip), stream);
}

void JitKernel::compile(Runtime& runtime, const KernelCall& largest,
                        const std::string& arch) const {
  compile(runtime, keys_up_to(*operation_, largest, Chip::named(arch)), arch);
}

}  // namespace nereid
