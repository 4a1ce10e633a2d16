#include "nereid/triton_kernel.hpp"

#include "autotune/runtime_state.hpp"
#include "jit/triton_launcher.hpp"

namespace nereid {

struct TritonKernel::State {
  State(std::shared_ptr<jit::Device> on, jit::TritonEntry entry)
      : device(std::move(on)), launcher(*device, std::move(entry)) {}

  std::shared_ptr<jit::Device> device;
  jit::TritonLauncher launcher;
};

TritonKernel::TritonKernel(Runtime& runtime, const std::string& folder, Stream stream) {
  jit::TritonEntry entry = jit::TritonEntry::read(folder);
  state_ = std::make_shared<State>(runtime.state().dispatcher(stream).device(), std::move(entry));
}

const std::string& TritonKernel::name() const { return state_->launcher.entry().spec.name; }

const std::vector<KernelParameter>& TritonKernel::parameters() const {
  return state_->launcher.entry().signature.parameters();
}

std::size_t TritonKernel::scratch_bytes(const Grid& grid) const {
  return state_->launcher.scratch_bytes(grid);
}

void TritonKernel::launch(const Grid& grid, std::span<const KernelArgument> arguments,
                          Stream stream, const Tensor& scratch) const {
  state_->launcher.launch(grid, arguments, stream, scratch);
}

void TritonKernel::launch(const Grid& grid, std::span<const KernelArgument> arguments,
                          Stream stream,
                          std::reference_wrapper<const AllocateScratch> allocate) const {
  state_->launcher.launch(grid, arguments, stream, &allocate.get());
}

}  // namespace nereid
