// A user's definition as an `Operation`, which the dispatcher serves as it does Nereid's own.
#include "nereid/jit_kernel.hpp"

#include <algorithm>
#include <atomic>

#include "autotune/argument_trial.hpp"
#include "autotune/kernel_definition.hpp"
#include "autotune/kernel_source.hpp"
#include "autotune/runtime_state.hpp"
#include "support/extent.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

using autotune::Key;
using Kind = jit::Signature::Type::Kind;
using Indices = std::vector<std::size_t>;

class KeyMeta final : public Meta {
 public:
  /// With no `call`, the arguments are the key's buckets.
  KeyMeta(const jit::Signature& signature, const Key& key, const Config& config,
          const KernelCall* call)
      : signature_(signature), key_(key), config_(config), call_(call) {}

  std::int64_t operator[](std::string_view name) const override {
    if (const auto found = config_.constants.find(name); found != config_.constants.end()) {
      return found->second;
    }
    if (call_ == nullptr || std::ranges::count(key_.shape(), name, &Key::Field::name) != 0) {
      return as<std::int64_t>(key_.at(name), name, "number");
    }
    return std::get<std::int64_t>(argument(name, Kind::integer));
  }

  [[nodiscard]] Dtype dtype(std::string_view name) const override {
    return as<Dtype>(key_.at(name), name, "dtype");
  }

  [[nodiscard]] const Tensor& tensor(std::string_view name) const override {
    require(call_ != nullptr, "only the grid can depend on a tensor such as {}", name);
    return as<Tensor>(argument(name, Kind::pointer), name, "tensor");
  }

  [[nodiscard]] const Config& config() const override { return config_; }

 private:
  template <class Wanted>
  static const Wanted& as(const auto& value, std::string_view name, std::string_view wanted) {
    require(std::holds_alternative<Wanted>(value), "{} is not a {}", name, wanted);
    return std::get<Wanted>(value);
  }

  [[nodiscard]] const KernelArgument::Value& argument(std::string_view name, Kind kind) const {
    return std::data(call_->arguments)[signature_.index_of(name, kind)].value();
  }

  const jit::Signature& signature_;
  const Key& key_;
  const Config& config_;
  const KernelCall* call_;
};

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

class JitKernel::State {
 public:
  explicit State(KernelDefinition definition)
      : definition_(autotune::completed(std::move(definition))),
        signature_(definition_.name, definition_.parameters),
        source_(definition_, signature_),
        sizes_(indices_of(definition_.key, Kind::integer)),
        zeroed_(indices_of(definition_.reset_to_zero, Kind::pointer)),
        restored_(indices_of(definition_.restore_value, Kind::pointer)),
        operation_(definition_.name, definition_.configs, std::bind_front(&State::specialise, this),
                   std::bind_front(&State::make_trial, this)) {
    for (const Config& config : definition_.configs) check_is_heeded(config);
  }

  [[nodiscard]] const autotune::Operation& operation() const { return operation_; }

  /// Checks the call, and packs its arguments.
  [[nodiscard]] Key key_of(const KernelCall& call, jit::PackedArguments& packed) const {
    std::array<Key::Field, Key::max_fields> fields;
    std::size_t count = 0;
    fields[count++] = {autotune::fingerprint_field, source_.fingerprint()};
    for (const std::string& name : definition_.constants) {
      const auto* given = std::ranges::find(call.constants, name, &KernelConstant::name);
      require(given != call.constants.end(), "{} needs the constant {}", definition_.name, name);
      fields[count++] = {name.c_str(), given->value};
    }
    require(call.constants.size() == definition_.constants.size(),
            "{} takes the constants {}, but the call gives {}", definition_.name,
            definition_.constants, call.constants.size());
    const std::size_t shape_count = count;

    signature_.pack(call.arguments, call.constants, packed);
    for (const std::size_t index : sizes_) {
      const std::string& name = definition_.parameters[index].name;
      const std::int64_t size = std::get<std::int64_t>(std::data(call.arguments)[index].value());
      require(size >= 0 && size <= std::int64_t{1} << 62,
              "{}: {} is in the key, so it must be a size, but is {}", definition_.name, name,
              size);
      fields[count++] = {name.c_str(), size};
    }
    Key key = {std::span(fields).first(count), shape_count};
    key.files = &source_.files();
    key.serial = serial_;
    key.call = &call;
    return key;
  }

  /// Every call checks, so that a mistake does not wait for the day when tuning is turned on.
  void check_can_reset(const KernelCall& call) const {
    for (const std::size_t index : restored_) std::ignore = tensor_at(call, index);
    for (const std::size_t index : zeroed_) {
      require(is_dense(tensor_at(call, index)), "{}: reset_to_zero needs {} to be dense",
              definition_.name, definition_.parameters[index].name);
    }
  }

  [[nodiscard]] const autotune::Selection& select(Runtime& runtime, const Key& key,
                                                  const Config* config, Stream stream) const {
    check_can_reset(*key.call);
    // Asking for the only config keeps the tuner from running a kernel that it cannot improve.
    if (config == nullptr && has_one_config()) config = definition_.configs.data();
    return runtime.state().dispatcher(stream).select(operation_, key, config, stream);
  }

  void launch(Runtime& runtime, const KernelCall& call, const Config* config, Stream stream) const {
    jit::PackedArguments packed;
    const Key key = key_of(call, packed);
    const autotune::Selection& selection = select(runtime, key, config, stream);
    const Grid grid = definition_.grid(KeyMeta(signature_, key, selection.config, &call));
    if (jit::count_blocks(grid, std::max(selection.config.num_ctas, 1)) == 0) return;
    selection.loaded->kernel->launch_grid(grid, packed.pointers(), stream);
  }

  [[nodiscard]] bool has_one_config() const { return definition_.configs.size() == 1; }

 private:
  [[nodiscard]] Indices indices_of(const std::vector<std::string>& names, Kind kind) const {
    Indices indices(names.size());
    std::ranges::transform(names, indices.begin(),
                           [&](const auto& name) { return signature_.index_of(name, kind); });
    return indices;
  }

  [[nodiscard]] const Tensor& tensor_at(const KernelCall& call, std::size_t index) const {
    const auto* tensor = std::get_if<Tensor>(&std::data(call.arguments)[index].value());
    require(tensor != nullptr,
            "{}: tuning resets {}, so it must be a tensor and not a bare pointer", definition_.name,
            definition_.parameters[index].name);
    return *tensor;
  }

  /// Unlike Triton, NVRTC neither pipelines a loop nor divides a program among blocks.
  void check_is_heeded(const Config& config) const {
    require(config.num_stages <= 1 || source_.mentions("NUM_STAGES"),
            "{} does not use NUM_STAGES, so num_stages can only be 1", definition_.name);
    require(config.num_ctas <= 1 || source_.mentions("NUM_CTAS"),
            "{} does not use NUM_CTAS, so num_ctas can only be 1", definition_.name);
    require(config.maxnreg == 0 || !source_.mentions("__launch_bounds__"),
            "{} has __launch_bounds__, which would override maxnreg; use NEREID_BOUNDS",
            definition_.name);
  }

  void specialise(jit::KernelSpec& spec, const Key& key, const Config& config,
                  const jit::Chip& chip) const {
    check_is_heeded(config);
    require_supported(config.num_ctas <= 1 || chip.capability >= 90,
                      "clusters need sm_90 or later");
    const KeyMeta meta(signature_, key, config, nullptr);
    require(!definition_.prune || !definition_.prune(meta), "it is pruned for {}", to_string(key));
    spec.name = definition_.name;
    spec.path = autotune::KernelSource::path;
    spec.cluster_blocks = std::max(config.num_ctas, 1);
    spec.constants["NUM_CTAS"] = spec.cluster_blocks;
    spec.constants["NUM_STAGES"] = std::max(config.num_stages, 1);
    spec.constants.erase(autotune::fingerprint_field);
    if (definition_.shared_bytes) spec.shared_bytes = definition_.shared_bytes(meta);
  }

  [[nodiscard]] std::unique_ptr<autotune::Trial> make_trial(Runtime& runtime, const Key& key,
                                                            Stream stream) const {
    const KernelCall& call = *key.call;
    const auto extents = [&](const Indices& indices) {
      autotune::ArgumentTrial::Extents all;
      for (const std::size_t index : indices) all.push_back(extent_of(tensor_at(call, index)));
      return all;
    };
    return std::make_unique<autotune::ArgumentTrial>(
        key, *runtime.state().dispatcher(stream).device(), stream,
        [this, &runtime, &call](const Config* config, Stream on) {
          launch(runtime, call, config, on);
        },
        extents(zeroed_), extents(restored_));
  }

  KernelDefinition definition_;
  jit::Signature signature_;
  autotune::KernelSource source_;
  Indices sizes_;
  Indices zeroed_;
  Indices restored_;
  std::uint64_t serial_ = next_serial();
  autotune::Operation operation_;
};

JitKernel::JitKernel(KernelDefinition definition)
    : state_(std::make_shared<State>(std::move(definition))) {}

void JitKernel::launch(Runtime& runtime, const KernelCall& call, Stream stream) const {
  state_->launch(runtime, call, call.config, stream);
}

Choice JitKernel::choice_for(Runtime& runtime, const KernelCall& call, Stream stream) const {
  jit::PackedArguments packed;
  Choice choice =
      state_->select(runtime, state_->key_of(call, packed), call.config, stream).choice();
  if (call.config == nullptr && state_->has_one_config()) {
    choice.source = ConfigSource::shipped_default;
  }
  return choice;
}

Choice JitKernel::tune(Runtime& runtime, const KernelCall& call, Stream stream) const {
  require(call.config == nullptr, "tune chooses the config, so the call cannot give one");
  jit::PackedArguments packed;
  const Key key = state_->key_of(call, packed);
  state_->check_can_reset(call);
  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  dispatcher.device()->require_timer();
  require(!dispatcher.device()->is_capturing(stream), "nothing can be tuned during a capture");
  if (!state_->has_one_config()) {
    const autotune::Operation& operation = state_->operation();
    dispatcher.tune(operation, key, *operation.trial(runtime, key, stream));
  }
  return choice_for(runtime, call, stream);
}

void JitKernel::prepare(Runtime& runtime, const KernelCall& largest, Stream stream) const {
  require(largest.config == nullptr, "prepare covers recorded and default configs, not a call's");
  jit::PackedArguments packed;
  const std::vector<Key> keys = state_->key_of(largest, packed).and_all_smaller();
  runtime.state().dispatcher(stream).prepare(state_->operation(), keys);
}

}  // namespace nereid
