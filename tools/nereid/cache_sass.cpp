#include <system_error>

#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "tools/nereid/cache.hpp"

namespace nereid::cli {

std::string disassemble(std::string_view cubin) {
  const MemoryFile input(cubin);
  const std::string file = inherited_path(input);
  using Words = std::vector<std::string>;
  for (const Words& words :
       {Words{"nvdisasm", "--print-code", file}, Words{"cuobjdump", "--dump-sass", file}}) {
    try {
      const ProcessResult result = run_process(words, {&input});
      if (result.status == 0) return result.output;
      fail(ErrorCode::compile_failed, "{} ended with status {}: {}", words[0], result.status,
           result.errors);
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::no_such_file_or_directory) throw;
    }
  }
  fail(ErrorCode::no_compiler,
       "--sass needs nvdisasm or cuobjdump on the PATH. Both come with the CUDA toolkit");
}

}  // namespace nereid::cli
