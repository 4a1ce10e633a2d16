// The kernel that serves a key, for launches whose arguments depend on its config.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nereid/kernel_argument.hpp"
#include "nereid/key.hpp"
#include "nereid/runtime.hpp"

namespace nereid {

namespace autotune {
class Dispatcher;
struct Call;
}  // namespace autotune
namespace jit {
class Device;
class Kernel;
class PackedArguments;
class Signature;
}  // namespace jit

/// A tensor as TMA sees it. A kernel takes it as a `const __grid_constant__ nereid::hw::TensorMap`.
struct alignas(128) TensorDescriptor {
  std::array<std::byte, 128> opaque;
};

/// What one TMA copy takes from a tensor with four axes. The last is 128 bytes wide.
using Box = std::array<int, 4>;

/// A loaded kernel, in one context. It lasts as long as both its runtime and its `JitKernel`.
class NEREID_API Selection {
 public:
  [[nodiscard]] const Choice& choice() const { return choice_; }
  [[nodiscard]] const Config& config() const { return choice_.config; }
  /// As `config()[name]`, but quicker.
  [[nodiscard]] int operator[](std::string_view name) const {
    for (const auto& [known, value] : settings_) {
      if (name == known) return value;
    }
    return config()[name];
  }
  /// The key's, the config's and those that `heuristics` has set.
  [[nodiscard]] const Constants& constants() const { return constants_; }
  /// As `cuCtxGetId` gives it.
  [[nodiscard]] std::uint64_t context() const { return context_; }

  /// How many a persistent grid may fill, and how many blocks `heuristics` wants on each.
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  [[nodiscard]] int blocks_per_multiprocessor() const { return blocks_per_multiprocessor_; }
  /// The most blocks that a cluster of this kernel can have here. A part of a GPU may allow only 1.
  [[nodiscard]] int largest_cluster() const { return largest_cluster_; }
  /// How many clusters of this size can run at once, with a multiprocessor for each block.
  [[nodiscard]] int resident_clusters(int blocks) const;
  /// A word of device memory for the next launch's dynamic scheduling. The kernel finds it at 0,
  /// and leaves it so. It is null if there is none to spare. See `KernelDefinition::uses_counter`.
  [[nodiscard]] std::uint32_t* counter(Stream stream) const;

  /// Boxes arrive in shared memory with the 128-byte swizzle, and hold zeros outside the tensor.
  /// The tensor's rows are contiguous and 16-byte aligned. It needs sm_90.
  [[nodiscard]] TensorDescriptor describe(const Tensor& tensor, const Box& box) const;

  /// If the config asks for no cluster, a launch may give its own.
  void launch(const Grid& grid, std::initializer_list<KernelArgument> arguments,
              Stream stream = nullptr, int num_ctas = 1) const;

 private:
  friend autotune::Dispatcher;
  friend autotune::Call;

  explicit Selection(const Key& key) : key_(key) {}
  NEREID_HIDDEN void launch_packed(const Grid& grid, const jit::PackedArguments& arguments,
                                   Stream stream, int num_ctas) const;

  autotune::Dispatcher* dispatcher_ = nullptr;
  const jit::Device* device_ = nullptr;
  const jit::Signature* signature_ = nullptr;
  const jit::Kernel* kernel_ = nullptr;  // Null if only the config has been asked for.
  std::uint64_t context_ = 0;
  int multiprocessors_ = 1;
  int blocks_per_multiprocessor_ = 1;
  int largest_cluster_ = 1;
  bool awaits_tuning_ = false;                         // At its first use outside a capture.
  std::vector<std::pair<std::string, int>> settings_;  // The config's constants, side by side.
  Choice choice_;
  Constants constants_;
  Key key_;
};

}  // namespace nereid
