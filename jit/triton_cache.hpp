// Reads the folders in which Triton keeps what it has compiled.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "jit/kernel_spec.hpp"
#include "jit/signature.hpp"

namespace nereid::jit {

struct TritonEntry {
  KernelSpec spec;  ///< Its name, and how it is launched.
  Signature signature;
  int capability;
  int num_stages;
  std::size_t scratch_bytes_per_block;
  std::size_t scratch_alignment;
  std::string cubin;

  /// Throws `bad_file` for a damaged folder, and `unsupported` for a kernel that cannot be launched
  /// from here, as one of a version of Triton whose calling convention has not been verified.
  [[nodiscard]] static TritonEntry read(const std::filesystem::path& folder);
};

/// The cubins of a cache, or of one of its folders, in order. Other folders hold Triton's
/// launchers.
[[nodiscard]] std::vector<std::filesystem::path> triton_cubins(const std::filesystem::path& cache);

}  // namespace nereid::jit
