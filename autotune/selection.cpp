#include "nereid/selection.hpp"

#include <algorithm>

#include "autotune/dispatcher.hpp"
#include "jit/signature.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

[[noreturn, gnu::cold, gnu::noinline]] void fail_on_box(const Tensor& tensor, const Box& box) {
  fail(ErrorCode::invalid_argument,
       "TMA takes boxes that are 128 bytes wide from four axes with contiguous rows, not boxes "
       "of {} from {} of shape {} with strides {}",
       box, name_of(tensor.dtype()), tensor.shape(), tensor.strides());
}

}  // namespace

std::uint32_t* Selection::counter(Stream stream) const {
  return dispatcher_->counters().for_launch(stream);
}

int Selection::resident_clusters(int blocks) const {
  if (blocks <= 1) return multiprocessors_;
  return std::min(kernel_->resident_clusters(blocks), multiprocessors_ / blocks);
}

TensorDescriptor Selection::describe(const Tensor& tensor, const Box& box) const {
  require_supported(device_->chip().has_tma(), "TMA needs sm_90 or later");
  const auto width = std::int64_t{box[3]} * size_of(tensor.dtype());
  if (tensor.rank() != 4 || tensor.stride(3) != 1 || width != 128) fail_on_box(tensor, box);
  return device_->describe_for_tma(tensor, box);
}

void Selection::launch(const Grid& grid, std::initializer_list<KernelArgument> arguments,
                       Stream stream, int num_ctas) const {
  if (num_ctas != 1) {
    require(config().num_ctas <= 1, "the config has num_ctas, so the launch cannot give it");
    require(num_ctas >= 1 && num_ctas <= 8, "num_ctas must be from 1 to 8");
    require_supported(device_->chip().has_clusters(), "clusters need sm_90 or later");
  }
  jit::PackedArguments packed;
  signature_->pack(arguments, key_.constants(), packed);
  launch_packed(grid, packed, stream, num_ctas);
}

void Selection::launch_packed(const Grid& grid, const jit::PackedArguments& arguments,
                              Stream stream, int num_ctas) const {
  const int cluster_blocks = std::max(num_ctas, config().num_ctas);
  if (jit::count_blocks(grid, cluster_blocks) != 0)
    kernel_->launch_grid(grid, cluster_blocks, arguments.pointers(), stream);
}

}  // namespace nereid
