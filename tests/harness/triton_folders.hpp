// Folders in Triton's layout, made up. The interpreter's binary stands for the cubin.
#pragma once

#include <nlohmann/json.hpp>

#include "autotune/runtime_state.hpp"
#include "jit/interpreter/host_compiler.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {

/// A kernel named echo, which writes `seen` to the floats of its first parameter.
struct Echo {
  std::string declared;  ///< The parameters as Triton's IR has them.
  std::string real;      ///< The same in C++, with the scratch pointers.
  std::string seen;

  [[nodiscard]] std::string ir() const {
    return fmt::format("module {{\n  tt.func public @echo({}) attributes {{noinline = false}} {{\n",
                       declared);
  }

  /// It lists its parameters' sizes as ptxas does.
  [[nodiscard]] std::string binary() const {
    const std::string source = fmt::format(R"(#include "kernel_templates/hw/cuda.cuh"
void echo({}) {{
  const auto write = [&](auto... seen) {{ ((*out++ = float(seen)), ...); }};
  write({});
}}
template <class... Parameters>
constexpr auto attributes_of(void (*)(Parameters...)) {{
  struct {{ unsigned words[sizeof...(Parameters)][4]; }} all{{}};
  const unsigned sizes[] = {{sizeof(Parameters)...}};
  for (unsigned at = 0; at < sizeof...(Parameters); ++at) {{
    all.words[at][0] = 0x000c1704;
    all.words[at][2] = at;
    all.words[at][3] = sizes[at] << 18 | 0x1f000;
  }}
  return all;
}}
[[gnu::section(".nv.info.echo"), gnu::used]] constexpr auto attributes = attributes_of(echo);
NEREID_EXPORT(echo, echo))",
                                           real, seen);
    const jit::KernelSpec spec{.name = "echo", .path = "echo.cu", .files = {{"echo.cu", source}}};
    return interpreter()
        .state()
        .disk()
        .find_or_build(spec, jit::HostCompiler("c++"))
        .entry.build.binary;
  }

  /// Gives the folder. Its JSON is Triton 3.6's, with these changes.
  std::string write(const Sandbox& sandbox, const std::string& key,
                    const nlohmann::json& changes) const {
    nlohmann::json json = nlohmann::json::parse(R"({
      "name": "echo", "triton_version": "3.6.0", "target": {"backend": "cuda", "arch": 90},
      "num_warps": 2, "num_ctas": 1, "num_stages": 3, "maxnreg": null, "shared": 256,
      "launch_pdl": false, "launch_cooperative_grid": false, "global_scratch_size": 0,
      "global_scratch_align": 1, "profile_scratch_size": 0})");
    json.merge_patch(changes);
    const std::filesystem::path folder = sandbox.path() / "triton" / key;
    sandbox.write(folder / "echo.json", json.dump());
    sandbox.write(folder / "echo.ttir", ir());
    sandbox.write(folder / "echo.cubin", binary());
    return folder;
  }
};

}  // namespace nereid::test
