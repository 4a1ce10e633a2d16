#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "jit/tma_format.hpp"
#include "jit/toolchain.hpp"
#include "kernel_templates/hw/types.h"
#include "nereid/chip.hpp"
#include "nereid/error.hpp"
#include "nereid/selection.hpp"

namespace nereid::jit {

class Kernel {
 public:
  virtual ~Kernel() = default;

  /// `arguments` points at the value of each parameter. The grid is not empty, and each of its
  /// programs is a cluster of `cluster_blocks` along x. On y and z, it counts blocks.
  virtual void launch_grid(const Grid& grid, int cluster_blocks, const void* const* arguments,
                           Stream stream) const = 0;

  /// How many clusters of this size can run at once in its context. It may be 0.
  [[nodiscard]] virtual int resident_clusters(int blocks) const = 0;

  /// The most blocks that one of its clusters can have in its context: 1 if it can have none.
  [[nodiscard]] int largest_cluster() const {
    int blocks = 16;
    while (blocks > 1 && resident_clusters(blocks) == 0) --blocks;
    return blocks;
  }

  /// For a kernel whose one parameter is the struct at `params`.
  void launch(unsigned programs, const void* params, Stream stream, int cluster_blocks = 1) const {
    launch_grid({programs}, cluster_blocks, &params, stream);
  }
};

enum class Placement : std::uint8_t {
  device,
  host_mapped,  ///< The host can read it without waiting for the GPU.
};

/// Where kernels run: one context of a GPU, or the interpreter.
class Device {
 public:
  Device(DeviceInfo info, const Chip& chip, bool is_partition = false)
      : info_(std::move(info)), chip_(chip), is_partition_(is_partition) {}
  virtual ~Device() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  [[nodiscard]] const Chip& chip() const { return chip_; }
  /// Whether the context has only some of its GPU's multiprocessors.
  [[nodiscard]] bool is_partition() const { return is_partition_; }

  [[nodiscard]] virtual const Toolchain& toolchain() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Kernel> load(const KernelSpec& spec,
                                                     std::string_view binary) = 0;

  /// As `Selection::describe`, which checks the arguments.
  [[nodiscard]] virtual TensorDescriptor describe_for_tma(const Tensor& tensor,
                                                          const Box& box) const = 0;
  /// For Triton's kernels, which only a GPU runs.
  [[nodiscard]] virtual TensorDescriptor encode_for_tma(const Tensor& /*tensor*/,
                                                        const TmaFormat& /*format*/) const {
    throw Error(ErrorCode::unsupported, "only a GPU takes Triton's TMA descriptors");
  }

  [[nodiscard]] virtual std::shared_ptr<void> allocate(std::size_t bytes, Placement placement) = 0;
  /// Host or device memory on either side. The host's may be used only after `synchronize`.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void fill(void* to, std::uint8_t value, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  /// Launches with the same id run one after another. A stream has none while it is captured.
  [[nodiscard]] virtual std::optional<std::uint64_t> stream_id(Stream stream) const = 0;
  [[nodiscard]] bool is_capturing(Stream stream) const { return !stream_id(stream); }
  /// Throws in the interpreter, whose times would say nothing of a GPU.
  virtual void require_timer() const {}
  /// Captures what `work` launches as a graph. The result replays it, and gives its microseconds.
  [[nodiscard]] virtual std::function<double()> capture(
      const std::function<void(Stream)>& work) = 0;

 private:
  DeviceInfo info_;
  Chip chip_;
  bool is_partition_;
};

}  // namespace nereid::jit
