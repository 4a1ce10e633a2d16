#pragma once

#include <string>

#include "jit/toolchain.hpp"
#include "nereid/chip.hpp"

namespace nereid::jit {

/// Compiles to cubin, which an older driver of the same major version still loads.
class Nvrtc final : public Toolchain {
 public:
  /// `path` names libnvrtc, or is empty for a search. `driver_version` is as the driver gives it
  /// (13000 for CUDA 13.0), or 0 if there is no driver. An empty `chip` takes any NVRTC.
  Nvrtc(const Chip& chip, std::string path, int driver_version);

  [[nodiscard]] Recipe recipe(const KernelSpec& spec) const override;
  [[nodiscard]] Build build(const Recipe& recipe) const override;

  /// Such as "NVRTC 13.0". Opens the library.
  [[nodiscard]] std::string version() const;

 private:
  Chip chip_;
  std::string path_;
  int driver_version_;
};

}  // namespace nereid::jit
