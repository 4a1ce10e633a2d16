// What a definition's functions are shown.
#pragma once

#include "jit/kernel_spec.hpp"
#include "jit/signature.hpp"
#include "nereid/jit_kernel.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {

/// For what decides the kernel.
class KeyMeta : public Meta {
 public:
  KeyMeta(const Key& key, const Config& config, const Chip& chip, const Constants& constants)
      : Meta(key, config, chip), constants_(constants) {}

  std::int64_t operator[](std::string_view name) const override {
    return jit::number_in(at(name), name);
  }
  [[nodiscard]] Dtype dtype(std::string_view name) const override {
    return jit::dtype_in(at(name), name);
  }
  [[nodiscard]] const Tensor& tensor(std::string_view name) const override {
    fail(ErrorCode::invalid_argument, "only the grid can depend on a tensor such as {}", name);
  }

 protected:
  const Constants& constants_;

 private:
  [[nodiscard]] Constant at(std::string_view name) const {
    const auto found = constants_.find(name);
    return found != constants_.end() ? found->second : key.at(name);
  }
};

/// For the grid, which sees the arguments as they are.
class CallMeta final : public KeyMeta {
 public:
  CallMeta(const Key& key, const Config& config, const Chip& chip, const Constants& constants,
           const jit::Signature& signature, const KernelCall& call)
      : KeyMeta(key, config, chip, constants), signature_(signature), call_(call) {}

  std::int64_t operator[](std::string_view name) const override {
    const auto found = constants_.find(name);
    return found != constants_.end() ? jit::number_in(found->second, name)
                                     : std::get<std::int64_t>(argument(name, Kind::integer));
  }
  [[nodiscard]] const Tensor& tensor(std::string_view name) const override {
    const auto* tensor = std::get_if<Tensor>(&argument(name, Kind::pointer));
    require(tensor != nullptr, "{} is not a tensor", name);
    return *tensor;
  }

 private:
  using Kind = jit::Signature::Type::Kind;

  [[nodiscard]] const KernelArgument::Value& argument(std::string_view name, Kind kind) const {
    return std::data(call_.arguments)[signature_.index_of(name, kind)].value();
  }

  const jit::Signature& signature_;
  const KernelCall& call_;
};

}  // namespace nereid::autotune
