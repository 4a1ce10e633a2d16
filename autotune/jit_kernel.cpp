#include "nereid/jit_kernel.hpp"

#include <algorithm>

#include "autotune/call.hpp"
#include "autotune/config.hpp"
#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "support/fail.hpp"
#include "support/parallel.hpp"

namespace nereid {
namespace {

using autotune::Operation;

autotune::Call call_of(const Operation& operation, const KernelCall& call) {
  return {operation,   call.arguments, call.constants,
          call.config, call.grid,      &call.allocate_scratch};
}

}  // namespace

std::function<std::string(const Config&, const Constants&)> folder_by_config(
    std::vector<Config> configs, std::vector<std::string> folders) {
  require(configs.size() == folders.size(), "there are {} configs, but {} folders", configs.size(),
          folders.size());
  std::ranges::transform(configs, configs.begin(), autotune::completed);
  return [configs = std::move(configs), folders = std::move(folders)](const Config& config,
                                                                      const Constants&) {
    const auto found = std::ranges::find(configs, config);
    require(found != configs.end(), "no folder was compiled for {}", to_string(config));
    return folders[found - configs.begin()];
  };
}

JitKernel::JitKernel(KernelDefinition definition)
    : operation_(std::make_shared<Operation>(std::move(definition))) {}

const Selection& JitKernel::select(Runtime& runtime, const Key& key, const Config* config,
                                   Stream stream) const {
  return runtime.state().dispatcher(stream).select(*operation_, key, config,
                                                   operation_->definition().trial, stream);
}

Choice JitKernel::tune(Runtime& runtime, const Key& key, Stream stream) const {
  return autotune::tune_on(operation_->definition().trial, *operation_, runtime, key, stream);
}

void JitKernel::prepare(Runtime& runtime, std::span<const Key> keys, Stream stream) const {
  autotune::prepare_keys(*operation_, runtime, keys, stream);
}

void JitKernel::compile(Runtime& runtime, std::span<const Key> keys,
                        const std::string& arch) const {
  require_supported(!operation_->definition().triton_folder,
                    "only Triton can compile {}; ship its folders", operation_->name());
  const Chip chip = Chip::named(arch);
  const jit::Nvrtc nvrtc(chip, runtime.options().nvrtc, 0);
  const std::vector<jit::KernelSpec> specs = operation_->distinct_specs(
      keys, chip, [&](const Key& key) { return operation_->candidates(key, chip); });
  parallel_for(specs.size(), [&](std::size_t index) {
    std::ignore = runtime.state().disk().find_or_build(specs[index], nvrtc);
  });
}

void JitKernel::launch(Runtime& runtime, const KernelCall& call, Stream stream) const {
  call_of(*operation_, call).launch(runtime, stream);
}

Choice JitKernel::choice_for(Runtime& runtime, const KernelCall& call, Stream stream) const {
  return call_of(*operation_, call).choice(runtime, stream);
}

Choice JitKernel::tune(Runtime& runtime, const KernelCall& call, Stream stream) const {
  return call_of(*operation_, call).tune(runtime, stream);
}

void JitKernel::prepare(Runtime& runtime, const KernelCall& largest, Stream stream) const {
  call_of(*operation_, largest).prepare(runtime, stream);
}

void JitKernel::compile(Runtime& runtime, const KernelCall& largest,
                        const std::string& arch) const {
  compile(runtime, call_of(*operation_, largest).keys_up_to(Chip::named(arch)), arch);
}

}  // namespace nereid
