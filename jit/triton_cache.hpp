// Reads the folders in which Triton keeps what it has compiled.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jit/signature.hpp"
#include "jit/triton_metadata.hpp"

namespace nereid::jit {

/// A tensor descriptor that the host makes. One argument stands for several real parameters.
struct TritonDescriptor {
  std::size_t parameter;  ///< Of the signature.
  int rank;
  int element_bytes;
  bool holds_floats;
  /// With none, the kernel takes the tensor's address and layout, and then the flags.
  std::optional<TmaFormat> tma{};
  int flags = 0;  ///< The first pads with NaN, and the second rounds to TF32.
};

struct TritonEntry : TritonMetadata {
  static constexpr std::size_t max_descriptors = 32;

  Signature signature;
  std::vector<TritonDescriptor> descriptors;
  std::string cubin;

  /// Throws `bad_file` for a damaged folder, and `unsupported` for a kernel that cannot be launched
  /// from here, as one whose cubin takes other parameters than its IR and its JSON account for.
  [[nodiscard]] static TritonEntry read(const std::filesystem::path& folder);
};

/// The cubins of a cache, or of one of its folders, in order. Other folders hold Triton's
/// launchers.
[[nodiscard]] std::vector<std::filesystem::path> triton_cubins(const std::filesystem::path& cache);

}  // namespace nereid::jit
