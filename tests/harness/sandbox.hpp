#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "nereid/runtime.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace nereid::test {

/// An empty cache of a test's own, for runtimes and for programs.
class Sandbox {
 public:
  using Words = std::vector<std::string>;

  [[nodiscard]] const std::filesystem::path& path() const { return folder_.path(); }
  [[nodiscard]] std::filesystem::path cache_dir() const { return path() / "cache"; }

  /// The suite's options with this cache. Warnings go to `warnings`.
  [[nodiscard]] RuntimeOptions options();

  /// Creates a file and its folders, and gives its path.
  std::string write(const std::filesystem::path& name, std::string_view content) const;

  /// Runs a program of the build with this cache, on the device that the suite uses unless the
  /// NAME=VALUE words of `variables` say otherwise.
  [[nodiscard]] ProcessResult run(const std::string& program, const Words& arguments,
                                  const Words& variables = {}) const;

  Words warnings;

 private:
  ScratchDirectory folder_;
};

}  // namespace nereid::test
