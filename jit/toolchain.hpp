#pragma once

#include <string>
#include <vector>

#include "jit/kernel_spec.hpp"

namespace nereid::jit {

/// All that decides a binary, and so all that its cache key covers.
struct Recipe {
  std::string arch;
  std::vector<std::string> flags;
  std::string source;
};

struct Build {
  std::string compiler;  ///< Its name and version.
  std::string log;
  std::string ptx;
  std::string binary;  ///< A cubin, or a shared object for the interpreter.
};

/// Turns a specialisation into a binary. Only `build` needs the compiler to be installed.
class Toolchain {
 public:
  virtual ~Toolchain() = default;

  [[nodiscard]] virtual Recipe recipe(const KernelSpec& spec) const = 0;
  [[nodiscard]] virtual Build build(const Recipe& recipe) const = 0;
};

}  // namespace nereid::jit
