// Kernels that Triton compiled, launched with no Python.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "nereid/kernel_argument.hpp"
#include "nereid/runtime.hpp"

namespace nereid {

/// Keep it for as long as it may run, in a graph too. Threads may share it.
class NEREID_API TritonKernel {
 public:
  /// Loads one folder of Triton's cache into the stream's context.
  TritonKernel(Runtime& runtime, const std::string& folder, Stream stream = nullptr);

  [[nodiscard]] const std::string& name() const;
  /// Triton has compiled away each `tl.constexpr`, each None and each integer that was 1.
  [[nodiscard]] const std::vector<KernelParameter>& parameters() const;
  /// The device memory that a launch needs for itself. It is 0 for most kernels.
  [[nodiscard]] std::size_t scratch_bytes(const Grid& grid) const;

  /// `scratch` is a dense tensor of `scratch_bytes` or more, which no other launch is using.
  void launch(const Grid& grid, std::span<const KernelArgument> arguments, Stream stream = nullptr,
              const Tensor& scratch = {}) const;
  void launch(const Grid& grid, std::initializer_list<KernelArgument> arguments,
              Stream stream = nullptr, const Tensor& scratch = {}) const {
    launch(grid, std::span(arguments), stream, scratch);
  }
  /// `allocate` is asked only if the launch needs scratch memory.
  void launch(const Grid& grid, std::span<const KernelArgument> arguments, Stream stream,
              std::reference_wrapper<const AllocateScratch> allocate) const;

 private:
  struct NEREID_HIDDEN State;
  std::shared_ptr<const State> state_;
};

}  // namespace nereid
