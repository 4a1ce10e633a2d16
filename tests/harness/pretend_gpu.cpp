#include "tests/harness/pretend_gpu.hpp"

#include <optional>
#include <utility>

#include "autotune/runtime_state.hpp"
#include "jit/interpreter/interpreter.hpp"

namespace nereid::test {
namespace {

using Cost = std::function<double(const jit::KernelSpec&)>;

using Launches = std::function<bool(const jit::KernelSpec&)>;

class PretendKernel final : public jit::Kernel {
 public:
  PretendKernel(std::unique_ptr<jit::Kernel> kernel, double cost, std::function<bool()> launches,
                std::optional<double>& captured)
      : kernel_(std::move(kernel)),
        cost_(cost),
        launches_(std::move(launches)),
        captured_(captured) {}

  [[nodiscard]] int resident_clusters(int blocks) const override {
    return kernel_->resident_clusters(blocks);
  }

  void launch_grid(const Grid& grid, int cluster_blocks, const void* const* arguments,
                   Stream stream) const override {
    if (captured_) {
      *captured_ += cost_;
    } else if (launches_()) {
      kernel_->launch_grid(grid, cluster_blocks, arguments, stream);
    }
  }

 private:
  std::unique_ptr<jit::Kernel> kernel_;
  double cost_;
  std::function<bool()> launches_;
  std::optional<double>& captured_;
};

class PretendGpu final : public jit::Device {
 public:
  PretendGpu(const std::shared_ptr<jit::Device>& interpreter, Cost cost, Launches launches)
      : Device({"Pretend GPU", interpreter->chip().arch(), 1, false}, interpreter->chip()),
        interpreter_(interpreter),
        cost_(std::move(cost)),
        launches_(std::move(launches)) {}

  std::unique_ptr<jit::Kernel> load(const jit::KernelSpec& spec, std::string_view binary) override {
    return std::make_unique<PretendKernel>(
        interpreter_->load(spec, binary), cost_(spec),
        [this, spec] { return !launches_ || launches_(spec); }, captured_);
  }

  std::function<double()> capture(const std::function<void(Stream)>& work) override {
    captured_ = 0;
    work(nullptr);
    return [total = std::exchange(captured_, std::nullopt).value_or(0)] { return total; };
  }

  [[nodiscard]] const jit::Toolchain& toolchain() const override {
    return interpreter_->toolchain();
  }
  [[nodiscard]] TensorDescriptor describe_for_tma(const Tensor& tensor,
                                                  const Box& box) const override {
    return interpreter_->describe_for_tma(tensor, box);
  }
  std::shared_ptr<void> allocate(std::size_t bytes, jit::Placement placement) override {
    return interpreter_->allocate(bytes, placement);
  }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    interpreter_->copy(to, from, bytes, stream);
  }
  void fill(void* to, std::uint8_t value, std::size_t bytes, Stream stream) override {
    interpreter_->fill(to, value, bytes, stream);
  }
  void synchronize(Stream /*stream*/) override {}
  [[nodiscard]] std::optional<std::uint64_t> stream_id(Stream stream) const override {
    return captured_ ? std::nullopt : interpreter_->stream_id(stream);
  }

 private:
  std::shared_ptr<jit::Device> interpreter_;
  Cost cost_;
  Launches launches_;
  std::optional<double> captured_;  // The microseconds of the graph that is being captured.
};

}  // namespace

void pretend_gpu(Runtime& runtime, Cost cost, Launches launches) {
  runtime.state().adopt(Runtime::State::interpreter_context,
                        std::make_shared<PretendGpu>(jit::open_interpreter(runtime.options()),
                                                     std::move(cost), std::move(launches)));
}

}  // namespace nereid::test
