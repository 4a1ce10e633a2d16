// The JSON that Triton keeps beside a cubin.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "jit/kernel_spec.hpp"
#include "jit/tma_format.hpp"

namespace nereid::jit {

/// Releases differ in their fields. What a kernel has decides its launch, and its version never
/// does.
struct TritonMetadata {
  KernelSpec spec;  ///< Its name, and how it is launched.
  int capability = 0;
  int num_stages = 0;
  std::size_t scratch_bytes_per_block = 0;
  std::size_t scratch_alignment = 1;
  /// They end the parameters: the kernel's own scratch memory, then a profiler's.
  int scratch_pointers = 0;
  /// One for each tensor descriptor, or none if the GPU has no TMA.
  std::vector<TmaFormat> tensor_maps{};

  /// Throws `YAML::Exception` if it is damaged, and `unsupported`, naming the field, if one bears
  /// on the launch in a way that is not known here.
  [[nodiscard]] static TritonMetadata parse(std::string json);
};

}  // namespace nereid::jit
