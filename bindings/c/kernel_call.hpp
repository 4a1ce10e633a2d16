#pragma once

#include <array>
#include <memory_resource>
#include <vector>

#include "autotune/call.hpp"
#include "nereid/kernels.h"
#include "nereid/triton_kernel.hpp"

namespace nereid::c {

/// A `nereid_kernel_call` in the library's types. A usual one needs no memory but its own.
class ConvertedCall {
 public:
  explicit ConvertedCall(const nereid_kernel_call* call);

  /// It points into this.
  [[nodiscard]] autotune::Call of(const JitKernel& kernel) const {
    return {kernel.operation(), arguments_, constants_, config_, grid_, &allocate_scratch_};
  }
  void launch(const TritonKernel& kernel, Stream stream) const;

 private:
  std::array<std::byte, 4096> memory_;
  std::pmr::monotonic_buffer_resource arena_{memory_.data(), memory_.size()};
  // In braces, the arena would be taken for an argument.
  std::pmr::vector<KernelArgument> arguments_ = std::pmr::vector<KernelArgument>(&arena_);
  std::pmr::vector<KernelConstant> constants_{&arena_};
  const Config* config_ = nullptr;
  std::optional<Grid> grid_;
  AllocateScratch allocate_scratch_;
};

}  // namespace nereid::c
