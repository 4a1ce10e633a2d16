// What a definition's functions are shown.
#pragma once

#include "autotune/call.hpp"
#include "jit/kernel_spec.hpp"
#include "jit/signature.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {

/// Only the grid is given the call, and so sees the arguments as they are.
class NamedValues final : public Meta {
 public:
  NamedValues(const Key& key, const Config& config, const Chip& chip, const Constants& constants,
              const jit::Signature* signature = nullptr, const Call* call = nullptr)
      : Meta(key, config, chip), constants_(constants), signature_(signature), call_(call) {}

  std::int64_t operator[](std::string_view name) const override {
    const auto found = constants_.find(name);
    if (found != constants_.end()) return jit::number_in(found->second, name);
    return call_ != nullptr ? std::get<std::int64_t>(argument(name, Kind::integer))
                            : key.number(name);
  }
  [[nodiscard]] Dtype dtype(std::string_view name) const override {
    const auto found = constants_.find(name);
    return found != constants_.end() ? jit::dtype_in(found->second, name) : key.dtype(name);
  }
  [[nodiscard]] const Tensor& tensor(std::string_view name) const override {
    require(call_ != nullptr, "only the grid can depend on a tensor such as {}", name);
    const auto* tensor = std::get_if<Tensor>(&argument(name, Kind::pointer));
    require(tensor != nullptr, "{} is not a tensor", name);
    return *tensor;
  }

 private:
  using Kind = jit::Signature::Type::Kind;

  [[nodiscard]] const KernelArgument::Value& argument(std::string_view name, Kind kind) const {
    return call_->arguments[signature_->index_of(name, kind)].value();
  }

  const Constants& constants_;
  const jit::Signature* signature_;
  const Call* call_;
};

}  // namespace nereid::autotune
