#pragma once

#include <string>
#include <vector>

#include "jit/toolchain.hpp"

namespace nereid::jit {

/// Builds a kernel against the host twin of hw/, as a shared object.
class HostCompiler final : public Toolchain {
 public:
  /// The compiler and its flags, separated by spaces.
  explicit HostCompiler(const std::string& command);

  [[nodiscard]] Recipe recipe(const KernelSpec& spec) const override;
  [[nodiscard]] Build build(const Recipe& recipe) const override;

 private:
  std::vector<std::string> words_;
};

}  // namespace nereid::jit
