#include "jit/interpreter/host_compiler.hpp"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <iterator>
#include <sstream>
#include <system_error>

#include "jit/cache_entry.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace nereid::jit {

HostCompiler::HostCompiler(const std::string& command) {
  std::istringstream text(command);
  words_.assign(std::istream_iterator<std::string>(text), {});
  require(!words_.empty(), "NEREID_HOST_COMPILER names no compiler");
  words_.insert(words_.end(), {"-std=c++20", "-g", "-shared", "-fPIC", "-fvisibility=hidden",
                               "-fno-strict-aliasing", "-ffp-contract=off"});
  // A process under AddressSanitizer has its kernels checked too.
  if (dlsym(RTLD_DEFAULT, "__asan_init") != nullptr) words_.emplace_back("-fsanitize=address");
}

Recipe HostCompiler::recipe(const KernelSpec& spec) const {
  utsname system{};
  uname(&system);
  return {fmt::format("host-{}", static_cast<const char*>(system.machine)), words_,
          specialised_source(spec, Hardware::host_twin)};
}

Build HostCompiler::build(const Recipe& recipe) const {
  // Files in memory leave nothing behind after Ctrl-C. Of the linkers, bfd can write to one.
  const MemoryFile source(recipe.source);
  const MemoryFile binary;
  std::vector<std::string> words = recipe.flags;
  words.insert(words.end(), {"-pipe", "-fuse-ld=bfd", "-x", "c++", inherited_path(source), "-o",
                             inherited_path(binary)});
  ProcessResult result;
  try {
    result = run_process(words, {&source, &binary});
  } catch (const std::system_error& error) {
    fail(ErrorCode::no_compiler,
         "the interpreter cannot start its compiler ({}). Install g++, or name a C++20 compiler "
         "in NEREID_HOST_COMPILER",
         error.what());
  }
  std::string built = binary.content(CacheEntry::max_bytes);
  if (result.status != 0 || built.empty()) {
    fail(ErrorCode::compile_failed, "{} cannot compile the kernel:\n{}", words[0], result.errors);
  }
  return {words[0], result.errors, "", std::move(built)};
}

}  // namespace nereid::jit
