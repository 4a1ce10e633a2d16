#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "jit/device.hpp"
#include "jit/triton_cache.hpp"

namespace nereid::jit {

/// One of Triton's folders, loaded. It passes arguments as Triton's own launcher would.
class TritonLauncher final : public Kernel {
 public:
  /// The device must outlive it.
  TritonLauncher(Device& device, TritonEntry entry);

  [[nodiscard]] const TritonEntry& entry() const { return entry_; }
  [[nodiscard]] std::size_t scratch_bytes(const Grid& grid) const;
  void launch(const Grid& grid, std::span<const KernelArgument> arguments, Stream stream,
              const Tensor& scratch) const;
  /// `allocate` may be null or empty if the kernel needs no scratch memory.
  void launch(const Grid& grid, std::span<const KernelArgument> arguments, Stream stream,
              const AllocateScratch* allocate) const;

  [[nodiscard]] int resident_clusters(int blocks) const override {
    return kernel_->resident_clusters(blocks);
  }

 private:
  /// Refused: packed values have lost their tensors' layouts, and come with no scratch memory.
  void launch_grid(const Grid& grid, int cluster_blocks, const void* const* arguments,
                   Stream stream) const override;
  [[nodiscard]] std::int64_t blocks_of(const Grid& grid) const;
  void add_descriptor(const TritonDescriptor& descriptor, const KernelArgument& argument,
                      TensorDescriptor& map, PackedArguments& packed) const;
  void launch_packed(const Grid& grid, PackedArguments& packed, Stream stream,
                     const Tensor& scratch) const;

  TritonEntry entry_;
  const Device& device_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace nereid::jit
