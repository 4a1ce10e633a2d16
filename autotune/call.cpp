#include "autotune/call.hpp"

#include <algorithm>

#include "autotune/meta.hpp"
#include "autotune/runtime_state.hpp"
#include "jit/triton_launcher.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {

void Call::launch(Runtime& runtime, Stream stream) const {
  const KernelDefinition& definition = operation.definition();
  require(grid || grid_for || definition.grid, "{} has no grid, so the call must give one",
          definition.name);
  jit::PackedArguments packed;
  const Key key = operation.key_of(*this, packed);
  Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  const Selection& selection = dispatcher.select(operation, key, config, trial_for(*this), stream);
  const auto computed_grid = [&] {
    if (grid_for) return grid_for(selection);
    return definition.grid(NamedValues(key, selection.config(), dispatcher.device()->chip(),
                                       selection.constants(), &operation.signature(), this));
  };
  const Grid programs = grid ? *grid : computed_grid();
  if (!definition.triton_folder) return selection.launch_packed(programs, packed, stream, 1);
  static_cast<const jit::TritonLauncher&>(*selection.kernel_)
      .launch(programs, arguments, stream, allocate_scratch);
}

Choice Call::choice(Runtime& runtime, Stream stream) const {
  jit::PackedArguments packed;
  const Key key = operation.key_of(*this, packed);
  return runtime.state()
      .dispatcher(stream)
      .select(operation, key, config, trial_for(*this), stream)
      .choice();
}

Choice Call::tune(Runtime& runtime, Stream stream) const {
  require(config == nullptr, "tune chooses the config, so the call cannot give one");
  jit::PackedArguments packed;
  const Key key = operation.key_of(*this, packed);
  return tune_on(trial_for(*this), operation, runtime, key, stream);
}

std::vector<Key> Call::keys_up_to(const Chip& chip) const {
  require(config == nullptr, "only the definition's configs are covered, not a call's");
  jit::PackedArguments packed;
  std::vector<Key> keys = {operation.key_of(*this, packed)};
  for (std::size_t axis = 0; axis < keys[0].sizes().size(); ++axis) {
    // The list grows as it is walked, until this size has been halved down to 1.
    for (std::size_t index = 0; index < keys.size(); ++index) {
      const auto size = std::get<std::int64_t>(keys[index].sizes()[axis].value());
      if (size > 1) keys.emplace_back(keys[index]).set_size(axis, size / 2);
    }
  }
  const auto has_no_config = [&](const Key& key) {
    return !succeeds([&] { return operation.default_config(key, chip); });
  };
  keys.erase(std::remove_if(keys.begin() + 1, keys.end(), has_no_config), keys.end());
  return keys;
}

void Call::prepare(Runtime& runtime, Stream stream) const {
  const Chip& chip = runtime.state().dispatcher(stream).device()->chip();
  prepare_keys(operation, runtime, keys_up_to(chip), stream);
}

Choice Call::warm_up(Runtime& runtime, Stream stream) const {
  if (config == nullptr) {
    prepare(runtime, stream);
  } else {
    jit::PackedArguments packed;
    runtime.state().dispatcher(stream).prepare(operation, operation.key_of(*this, packed), *config);
  }
  return choice(runtime, stream);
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

void prepare_keys(const Operation& operation, Runtime& runtime, std::span<const Key> keys,
                  Stream stream) {
  Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  dispatcher.prepare(operation, keys);
  if (operation.definition().uses_counter) dispatcher.counters().prepare(stream);
}

}  // namespace nereid::autotune
