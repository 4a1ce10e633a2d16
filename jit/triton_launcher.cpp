#include "jit/triton_launcher.hpp"

#include <cuda.h>

#include <algorithm>
#include <bit>

#include "support/dtype.hpp"
#include "support/extent.hpp"
#include "support/fail.hpp"

namespace nereid::jit {
namespace {

const Tensor& checked_tensor(const TritonEntry& entry, const TritonDescriptor& descriptor,
                             const KernelArgument& argument) {
  const std::string& kernel = entry.spec.name;
  const auto& [name, type, multiple_of] = entry.signature.parameters()[descriptor.parameter];
  const auto* tensor = std::get_if<Tensor>(&argument.value());
  require(tensor != nullptr && tensor->rank() == descriptor.rank &&
              size_of(tensor->dtype()) == descriptor.element_bytes,
          "{}: {} is a {}, so it takes a tensor with {} axes and elements of {} bytes", kernel,
          name, type, descriptor.rank, descriptor.element_bytes);
  const auto is_size = [](std::int64_t size) { return size >= 1 && size <= INT32_MAX; };
  require(std::ranges::all_of(tensor->shape(), is_size),
          "{}: the sizes of {} must be from 1 to 2^31 - 1, but are {}", kernel, name,
          tensor->shape());
  const auto is_aligned = [&](std::int64_t stride) {
    return stride >= 0 && stride < (std::int64_t{1} << 40) / descriptor.element_bytes &&
           stride * descriptor.element_bytes % 16 == 0;
  };
  require(std::bit_cast<std::uintptr_t>(tensor->data()) % 16 == 0 &&
              tensor->strides().back() == 1 &&
              std::ranges::all_of(tensor->strides().first(descriptor.rank - 1), is_aligned),
          "{}: the rows of {} must be contiguous and aligned to 16 bytes, but it is at {} with "
          "strides {}",
          kernel, name, tensor->data(), tensor->strides());
  const auto [pads_with_nan, rounds_to_tf32] = argument.descriptor_options();
  require(!pads_with_nan || descriptor.holds_floats,
          "{}: {} cannot be padded with NaN, as it is a {}", kernel, name, type);
  require(!rounds_to_tf32 || tensor->dtype() == Dtype::f32,
          "{}: {} cannot be rounded to TF32, as it is a {}", kernel, name, type);
  require_supported(descriptor.tma || descriptor.flags >= (rounds_to_tf32 ? 2 : int{pads_with_nan}),
                    "the Triton that compiled {} cannot {} {} without TMA", kernel,
                    rounds_to_tf32 ? "round" : "pad with NaN", name);
  return *tensor;
}

void add_layout(const Tensor& tensor, PackedArguments& packed) {
  for (const std::int64_t size : tensor.shape()) packed.add(size);
  for (const std::int64_t stride : tensor.strides()) packed.add(stride);
}

}  // namespace

TritonLauncher::TritonLauncher(Device& device, TritonEntry entry)
    : entry_(std::move(entry)), device_(device) {
  const KernelSpec& spec = entry_.spec;
  const Chip& chip = device.chip();
  require_supported(!device.info().interpreted,
                    "the interpreter cannot run Triton's machine code; unset NEREID_INTERPRET");
  require_supported(entry_.capability == chip.capability,
                    "{} was compiled for sm_{}, and this GPU is sm_{}", spec.name,
                    entry_.capability, chip.capability);
  require_supported(spec.shared_bytes <= chip.shared_bytes,
                    "{} needs {} bytes of shared memory, and a block can have {}", spec.name,
                    spec.shared_bytes, chip.shared_bytes);
  kernel_ = device.load(spec, entry_.cubin);
}

std::int64_t TritonLauncher::blocks_of(const Grid& grid) const {
  const KernelSpec& spec = entry_.spec;
  const std::int64_t blocks = count_blocks(grid, spec.cluster_blocks);
  require(grid.y * spec.cluster_y <= UINT16_MAX && grid.z * spec.cluster_z <= UINT16_MAX,
          "the grid is ({}, {}, {}), but the clusters of {} leave room for ({}, {}) on y and z",
          grid.x, grid.y, grid.z, spec.name, UINT16_MAX / spec.cluster_y,
          UINT16_MAX / spec.cluster_z);
  return blocks;
}

std::size_t TritonLauncher::scratch_bytes(const Grid& grid) const {
  std::size_t bytes = 0;
  require(!__builtin_mul_overflow(blocks_of(grid), entry_.scratch_bytes_per_block, &bytes),
          "no memory holds the scratch of {} for this grid", entry_.spec.name);
  return bytes;
}

void TritonLauncher::launch(const Grid& grid, std::span<const KernelArgument> arguments,
                            Stream stream, const Tensor& scratch) const {
  PackedArguments declared;
  entry_.signature.pack(arguments, {}, declared);
  if (entry_.descriptors.empty()) return launch_packed(grid, declared, stream, scratch);

  std::array<TensorDescriptor, TritonEntry::max_descriptors> maps;
  PackedArguments packed;
  std::size_t count = 0;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (count < entry_.descriptors.size() && entry_.descriptors[count].parameter == index) {
      add_descriptor(entry_.descriptors[count], arguments[index], maps[count], packed);
      ++count;
    } else {
      packed.add_struct(declared.pointers()[index]);
    }
  }
  launch_packed(grid, packed, stream, scratch);
}

void TritonLauncher::launch(const Grid& grid, std::span<const KernelArgument> arguments,
                            Stream stream, const AllocateScratch* allocate) const {
  const auto bytes = static_cast<std::int64_t>(scratch_bytes(grid));
  if (bytes == 0) return launch(grid, arguments, stream, Tensor());
  require(allocate != nullptr && *allocate,
          "{} needs {} bytes of scratch memory, so the call must give allocate_scratch",
          entry_.spec.name, bytes);
  launch(grid, arguments, stream, Tensor((*allocate)(bytes), Dtype::i8, {bytes}));
}

void TritonLauncher::launch_grid(const Grid& /*grid*/, int /*cluster_blocks*/,
                                 const void* const* /*arguments*/, Stream /*stream*/) const {
  fail(ErrorCode::unsupported, "{} is Triton's, so launch it by a call and not by its Selection",
       entry_.spec.name);
}

void TritonLauncher::add_descriptor(const TritonDescriptor& descriptor,
                                    const KernelArgument& argument, TensorDescriptor& map,
                                    PackedArguments& packed) const {
  const Tensor& tensor = checked_tensor(entry_, descriptor, argument);
  const DescriptorOptions options = argument.descriptor_options();
  if (descriptor.tma) {
    TmaFormat format = *descriptor.tma;
    format.pads_with_nan = options.pads_with_nan;
    if (options.rounds_to_tf32) format.type = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    map = device_.encode_for_tma(tensor, format);
    packed.add_struct(&map);
  } else {
    packed.add(std::bit_cast<std::uint64_t>(tensor.data()));
    add_layout(tensor, packed);
    if (descriptor.flags >= 1) packed.add(options.pads_with_nan ? 1 : 0);
    if (descriptor.flags >= 2) packed.add(options.rounds_to_tf32 ? 1 : 0);
  }
  add_layout(tensor, packed);
}

void TritonLauncher::launch_packed(const Grid& grid, PackedArguments& packed, Stream stream,
                                   const Tensor& scratch) const {
  if (blocks_of(grid) == 0) return;
  const auto address = std::bit_cast<std::uint64_t>(scratch.data());
  if (const std::size_t needed = scratch_bytes(grid); needed != 0) {
    require(address != 0 && is_dense(scratch) && extent_of(scratch).size() >= needed &&
                address % entry_.scratch_alignment == 0,
            "for this grid, {} needs a dense scratch tensor of {} bytes, aligned to {}",
            entry_.spec.name, needed, entry_.scratch_alignment);
  }
  packed.add(address);
  if (entry_.scratch_pointers == 2) packed.add(0);
  const KernelSpec& spec = entry_.spec;
  kernel_->launch_grid({grid.x, grid.y * spec.cluster_y, grid.z * spec.cluster_z},
                       spec.cluster_blocks / (spec.cluster_y * spec.cluster_z), packed.pointers(),
                       stream);
}

}  // namespace nereid::jit
