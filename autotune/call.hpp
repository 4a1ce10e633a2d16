#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "nereid/jit_kernel.hpp"

namespace nereid::autotune {

/// A `KernelCall` whose lists may have any length, as the bindings need. It owns none of them.
struct Call {
  const Operation& operation;
  std::span<const KernelArgument> arguments{};
  std::span<const KernelConstant> constants{};
  const Config* config = nullptr;
  std::optional<Grid> grid{};
  const AllocateScratch* allocate_scratch = nullptr;
  /// In place of the definition's function, for a grid that depends on the config.
  std::function<Grid(const Selection&)> grid_for{};

  /// As those of `JitKernel`.
  void launch(Runtime& runtime, Stream stream) const;
  [[nodiscard]] Choice choice(Runtime& runtime, Stream stream) const;
  Choice tune(Runtime& runtime, Stream stream) const;
  /// The call's key, and each with smaller sizes that has a config left.
  [[nodiscard]] std::vector<Key> keys_up_to(const Chip& chip) const;
  void prepare(Runtime& runtime, Stream stream) const;
  /// `prepare`, or for a call with a config only that kernel, and then `choice`.
  Choice warm_up(Runtime& runtime, Stream stream) const;
};

/// Times every config on a trial, records the best, and gives what a call will then run.
Choice tune_on(const MakeTrial& make_trial, const Operation& operation, Runtime& runtime,
               const Key& key, Stream stream);

void prepare_keys(const Operation& operation, Runtime& runtime, std::span<const Key> keys,
                  Stream stream);

}  // namespace nereid::autotune
