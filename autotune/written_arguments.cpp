#include "autotune/written_arguments.hpp"

#include <algorithm>
#include <bit>

#include "support/extent.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

using Start = WrittenTensor::Start;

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
bool can_be_poisoned(const Tensor& output, const KernelCall& call) {
  const auto users = std::ranges::count_if(call.arguments, [&](const KernelArgument& argument) {
    return reaches_into(argument, extent_of(output));
  });
  return users == 1 && is_dense(output);
}

}  // namespace

WrittenArguments::WrittenArguments(const KernelDefinition& definition,
                                   const jit::Signature& signature)
    : kernel_(definition.name) {
  const std::vector<std::string>& outputs = definition.outputs;
  const auto add = [&](const std::vector<std::string>& names, Start start) {
    for (const std::string& name : names) {
      if (std::ranges::count(parameters_, name, &Parameter::name) != 0) continue;
      parameters_.push_back({signature.index_of(name, jit::Signature::Type::Kind::pointer), name,
                             start, outputs.empty() || std::ranges::count(outputs, name) != 0});
    }
  };
  add(definition.reset_to_zero, Start::zeros);
  add(definition.restore_value, Start::callers_values);
  add(outputs, Start::poison);
  require(definition.tolerance.value_or(0) >= 0, "{}: the tolerance must be 0 or more", kernel_);
  require(!definition.trial || empty(),
          "{} is tuned on its trial, so it takes no outputs, reset_to_zero or restore_value",
          kernel_);
}

void WrittenArguments::check(const KernelCall& call) const {
  for (const Parameter& parameter : parameters_) {
    const Tensor* tensor = tensor_in(std::data(call.arguments)[parameter.index]);
    require(tensor != nullptr,
            "{}: tuning resets {}, so it must be a tensor and not a bare pointer", kernel_,
            parameter.name);
    require(parameter.start != Start::zeros || is_dense(*tensor),
            "{}: reset_to_zero needs {} to be dense", kernel_, parameter.name);
  }
}

std::vector<WrittenTensor> WrittenArguments::tensors_of(const KernelCall& call) const {
  std::vector<WrittenTensor> tensors;
  for (const auto& [index, name, start, is_compared] : parameters_) {
    const auto& tensor = std::get<Tensor>(std::data(call.arguments)[index].value());
    const bool keeps_values = start == Start::poison && !can_be_poisoned(tensor, call);
    tensors.push_back({name, tensor, keeps_values ? Start::callers_values : start, is_compared});
  }
  return tensors;
}

}  // namespace nereid::autotune
