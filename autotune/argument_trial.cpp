#include "autotune/argument_trial.hpp"

#include <algorithm>
#include <bit>
#include <exception>

#include "autotune/agreement.hpp"
#include "autotune/runtime_state.hpp"
#include "support/extent.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

using Start = WrittenParameter::Start;

const Tensor* tensor_in(const KernelArgument& argument) {
  return std::get_if<Tensor>(&argument.value());
}

/// Of a bare pointer, only the first byte is known.
bool reaches_into(const KernelArgument& argument, std::span<const std::byte> extent) {
  std::span<const std::byte> own;
  if (const Tensor* tensor = tensor_in(argument)) own = extent_of(*tensor);
  if (const auto* pointer = std::get_if<const void*>(&argument.value()))
    own = {static_cast<const std::byte*>(*pointer), 1};
  const auto begin = [](auto bytes) { return std::bit_cast<std::uintptr_t>(bytes.data()); };
  return begin(own) < begin(extent) + extent.size() && begin(extent) < begin(own) + own.size();
}

/// Poison would reach an input that is the output too, or that lies in its gaps.
bool can_be_poisoned(const Tensor& output, const Call& call) {
  const auto users = std::ranges::count_if(call.arguments, [&](const KernelArgument& argument) {
    return reaches_into(argument, extent_of(output));
  });
  return users == 1 && is_dense(output);
}

/// Each run ends by undoing itself, so the tensors are in order however the tuning ends.
class ArgumentTrial final : public Trial {
 public:
  ArgumentTrial(const Call& call, Runtime& runtime, const Key& key, Stream stream)
      : call_(call), runtime_(runtime), key_(key), stream_(stream) {
    for (const WrittenParameter& parameter : call.operation.written()) {
      const auto& tensor = std::get<Tensor>(call.arguments[parameter.index].value());
      Saved& saved =
          saved_.emplace_back(Saved{parameter, tensor.dtype(), extent_of(tensor), nullptr});
      if (saved.start == Start::poison && !can_be_poisoned(tensor, call))
        saved.start = Start::callers_values;
      if (saved.start == Start::zeros) {
        undo(saved, stream_);
      } else {
        saved.values = device_.allocate(saved.extent.size(), jit::Placement::device);
        device_.copy(saved.values.get(), saved.extent.data(), saved.extent.size(), stream_);
      }
    }
  }

  [[nodiscard]] Key key() const override { return key_; }

  /// The first config that runs is the reference. One that disagrees with it is thrown.
  Accuracy check(const Config* config) override {
    Result result = result_of(*config);
    if (reference_) {
      compare(*reference_, result);
    } else {
      reference_ = std::move(result);
    }
    return {};
  }

  void launch(const Config* config, std::size_t /*copy*/, Stream stream) override {
    run(config, stream);
    for (const Saved& saved : saved_) {
      if (saved.start != Start::poison) undo(saved, stream);
    }
  }

 private:
  struct Saved : WrittenParameter {
    Dtype dtype;
    std::span<std::byte> extent;
    std::shared_ptr<void> values;
  };
  struct Result {
    Config config;
    std::vector<std::vector<std::byte>> tensors;  ///< Empty for those that are not compared.
  };

  void run(const Config* config, Stream stream) const {
    Call with_config = call_;
    with_config.config = config;
    with_config.launch(runtime_, stream);
  }

  [[nodiscard]] Result result_of(const Config& config) const {
    constexpr std::uint8_t poison = 0xff;  // A NaN in every float dtype.
    Result result{config, {}};
    for (const Saved& saved : saved_)
      result.tensors.emplace_back(saved.is_compared ? saved.extent.size() : 0);
    std::exception_ptr failure;
    try {
      for (const Saved& saved : saved_) {
        if (saved.start == Start::poison)
          device_.fill(saved.extent.data(), poison, saved.extent.size(), stream_);
      }
      run(&config, stream_);
      for (std::size_t index = 0; index < saved_.size(); ++index) {
        std::vector<std::byte>& bytes = result.tensors[index];
        device_.copy(bytes.data(), saved_[index].extent.data(), bytes.size(), stream_);
      }
    } catch (...) {
      failure = std::current_exception();  // The poison must go either way.
    }
    for (const Saved& saved : saved_) undo(saved, stream_);
    // Timing runs on a stream of its own, which would not wait for the caller's.
    device_.synchronize(stream_);
    if (failure) std::rethrow_exception(failure);
    return result;
  }

  void compare(const Result& wanted, const Result& got) const {
    for (std::size_t index = 0; index < saved_.size(); ++index) {
      const std::string difference =
          disagreement(saved_[index].dtype, wanted.tensors[index], got.tensors[index],
                       call_.operation.definition().tolerance);
      if (difference.empty()) continue;
      const std::string reason =
          fmt::format("{} disagrees with {} on {}: {}", to_string(got.config),
                      to_string(wanted.config), saved_[index].name, difference);
      // Either may be the wrong one, so the kernel's author must hear of it.
      runtime_.state().log()(LogTopic::warning,
                             "{}. It is dropped; if both are right, raise the tolerance", reason);
      throw Error(ErrorCode::device_failed, reason);
    }
  }

  void undo(const Saved& saved, Stream stream) const {
    if (saved.start == Start::zeros) {
      device_.fill(saved.extent.data(), 0, saved.extent.size(), stream);
    } else {
      device_.copy(saved.extent.data(), saved.values.get(), saved.extent.size(), stream);
    }
  }

  const Call& call_;
  Runtime& runtime_;
  Key key_;
  Stream stream_;
  jit::Device& device_ = *runtime_.state().dispatcher(stream_).device();
  std::vector<Saved> saved_;
  std::optional<Result> reference_;
};

}  // namespace

std::vector<WrittenParameter> written_parameters(const KernelDefinition& definition,
                                                 const jit::Signature& signature) {
  std::vector<WrittenParameter> written;
  const std::vector<std::string>& outputs = definition.outputs;
  const auto add = [&](const std::vector<std::string>& names, Start start) {
    for (const std::string& name : names) {
      if (std::ranges::count(written, name, &WrittenParameter::name) != 0) continue;
      written.push_back({signature.index_of(name, jit::Signature::Type::Kind::pointer), name, start,
                         outputs.empty() || std::ranges::count(outputs, name) != 0});
    }
  };
  add(definition.reset_to_zero, Start::zeros);
  add(definition.restore_value, Start::callers_values);
  add(outputs, Start::poison);
  require(definition.tolerance.value_or(0) >= 0, "{}: the tolerance must be 0 or more",
          definition.name);
  require(!definition.trial || written.empty(),
          "{} is tuned on its trial, so it takes no outputs, reset_to_zero or restore_value",
          definition.name);
  return written;
}

MakeTrial trial_for(const Call& call) {
  const KernelDefinition& definition = call.operation.definition();
  for (const WrittenParameter& parameter : call.operation.written()) {
    const Tensor* tensor = tensor_in(call.arguments[parameter.index]);
    require(tensor != nullptr,
            "{}: tuning resets {}, so it must be a tensor and not a bare pointer", definition.name,
            parameter.name);
    require(parameter.start != Start::zeros || is_dense(*tensor),
            "{}: reset_to_zero needs {} to be dense", definition.name, parameter.name);
  }
  if (definition.trial) return std::cref(definition.trial);
  return [&call](Runtime& runtime, const Key& key, Stream stream) {
    return std::make_unique<ArgumentTrial>(call, runtime, key, stream);
  };
}

}  // namespace nereid::autotune
