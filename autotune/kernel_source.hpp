#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "jit/signature.hpp"
#include "nereid/jit_kernel.hpp"
#include "support/embedded.hpp"

namespace nereid::autotune {

/// A definition's source as a template: CUDA's names, the source, then checks of its parameters.
class KernelSource {
 public:
  static constexpr const char* path = "<kernel>";

  /// It holds views of the definition's texts.
  KernelSource(const KernelDefinition& definition, const jit::Signature& signature,
               std::span<const Config> defaults);
  KernelSource(const KernelSource&) = delete;
  KernelSource& operator=(const KernelSource&) = delete;

  [[nodiscard]] const FileSet& files() const { return files_; }
  [[nodiscard]] bool mentions(std::string_view word) const;
  /// Changes with the texts and the configs, so that a record does not outlive them.
  [[nodiscard]] std::int64_t fingerprint() const { return fingerprint_; }

 private:
  void add(std::string_view name, std::string_view text);

  std::string source_path_;
  std::string template_;
  FileSet files_;
  std::int64_t fingerprint_ = 0;
};

}  // namespace nereid::autotune
