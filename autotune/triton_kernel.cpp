#include "nereid/triton_kernel.hpp"

#include <bit>

#include "autotune/runtime_state.hpp"
#include "jit/triton_cache.hpp"
#include "support/extent.hpp"
#include "support/fail.hpp"

namespace nereid {

struct TritonKernel::State {
  jit::TritonEntry entry;
  std::shared_ptr<jit::Device> device;
  std::unique_ptr<jit::Kernel> kernel;
};

TritonKernel::TritonKernel(Runtime& runtime, const std::string& folder, Stream stream) {
  const auto state = std::make_shared<State>(
      State{jit::TritonEntry::read(folder), runtime.state().dispatcher(stream).device(), nullptr});
  const jit::TritonEntry& entry = state->entry;
  const Chip& chip = state->device->chip();
  require_supported(!state->device->info().interpreted,
                    "the interpreter cannot run Triton's machine code; unset NEREID_INTERPRET");
  require_supported(entry.capability == chip.capability,
                    "{} was compiled for sm_{}, and this GPU is sm_{}", entry.spec.name,
                    entry.capability, chip.capability);
  require_supported(entry.spec.shared_bytes <= chip.shared_bytes,
                    "{} needs {} bytes of shared memory, and a block can have {}", entry.spec.name,
                    entry.spec.shared_bytes, chip.shared_bytes);
  state->kernel = state->device->load(entry.spec, entry.cubin);
  state_ = state;
}

const std::string& TritonKernel::name() const { return state_->entry.spec.name; }

const std::vector<KernelParameter>& TritonKernel::parameters() const {
  return state_->entry.signature.parameters();
}

std::size_t TritonKernel::scratch_bytes(const Grid& grid) const {
  const jit::TritonEntry& entry = state_->entry;
  return jit::count_blocks(grid, entry.spec.cluster_blocks) * entry.scratch_bytes_per_block;
}

void TritonKernel::launch(const Grid& grid, std::span<const KernelArgument> arguments,
                          Stream stream, const Tensor& scratch) const {
  const jit::TritonEntry& entry = state_->entry;
  jit::PackedArguments packed;
  entry.signature.pack(arguments, {}, packed);
  if (jit::count_blocks(grid, entry.spec.cluster_blocks) == 0) return;

  const auto address = std::bit_cast<std::uint64_t>(scratch.data());
  if (const std::size_t needed = scratch_bytes(grid); needed != 0) {
    require(address != 0 && is_dense(scratch) && extent_of(scratch).size() >= needed &&
                address % entry.scratch_alignment == 0,
            "for this grid, {} needs a dense scratch tensor of {} bytes, aligned to {}", name(),
            needed, entry.scratch_alignment);
  }
  // Two pointers trail the arguments: the kernel's scratch memory, and a profiler's.
  packed.add(address);
  packed.add(0);
  state_->kernel->launch_grid(grid, entry.spec.cluster_blocks, packed.pointers(), stream);
}

}  // namespace nereid
