#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nereid/key.hpp"
#include "support/embedded.hpp"

namespace nereid::jit {

/// These throw, naming the constant, if it is of the other kind.
[[nodiscard]] std::int64_t number_in(const Constant& constant, std::string_view name);
[[nodiscard]] Dtype dtype_in(const Constant& constant, std::string_view name);

[[nodiscard]] std::string to_string(const Constant& constant);
[[nodiscard]] std::string to_string(const Constants& constants);

/// Throws unless the name can be written into source as it is.
void check_identifier(std::string_view name);

/// For a kernel that Triton compiles. It is asked only when the kernel is loaded.
struct TritonFolder {
  std::function<std::string()> find{};

  /// The rest of a spec says which kernel it is.
  bool operator==(const TritonFolder& /*other*/) const { return true; }
};

/// One specialisation of a kernel template.
struct KernelSpec {
  std::string name;  ///< Of the template's `extern "C"` entry point.
  std::string path;  ///< Of the template.
  Constants constants{};
  int threads = 0;
  std::size_t shared_bytes = 0;
  int blocks_per_multiprocessor = 1;  ///< That a persistent grid should have.
  int max_registers = 0;              ///< 0 leaves it to the compiler.
  /// The kernel calls `hw::wait_for_prior_grid`, so it may start before the one ahead has ended.
  bool starts_early = false;
  /// Sources besides the embedded ones, which they take precedence over.
  FileSet files{};
  int cluster_blocks = 1;               ///< Each program of a grid is this many blocks, along x.
  bool cooperative = false;             ///< All blocks must be resident at once.
  std::vector<std::string> preludes{};  ///< Sources that come before the template.
  /// How many of `cluster_blocks` lie along y and z instead. Only older Tritons ask for that.
  int cluster_y = 1;
  int cluster_z = 1;
  TritonFolder triton_folder{};

  bool operator==(const KernelSpec&) const = default;
};

enum class Hardware : std::uint8_t { gpu, host_twin };

/// The constants, then the template with all that it includes, as one text. `#line` directives keep
/// each line's own file and number, for compile errors and debuggers.
[[nodiscard]] std::string specialised_source(const KernelSpec& spec, Hardware hardware);

}  // namespace nereid::jit
