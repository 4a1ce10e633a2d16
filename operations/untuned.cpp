#include "operations/untuned.hpp"

#include <fmt/format.h>

#include <tuple>

namespace nereid {

std::string source_of(std::string_view path, std::string_view name) {
  return fmt::format("#include \"kernel_templates/{}\"\nusing nereid::kernel::{};\n", path, name);
}

void load(const JitKernel& kernel, Runtime& runtime, const Key& key, Stream stream) {
  kernel.prepare(runtime, std::span(&key, 1), stream);
  std::ignore = kernel.select(runtime, key, nullptr, stream);
}

}  // namespace nereid
