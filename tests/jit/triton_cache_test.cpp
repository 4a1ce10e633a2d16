// The folders here are made up, in Triton's layout. The interpreter's binary stands for the cubin.
#include <nlohmann/json.hpp>

#include "autotune/runtime_state.hpp"
#include "jit/interpreter/host_compiler.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

constexpr std::string_view source = R"(#include "kernel_templates/hw/cuda.cuh"
void echo(float* out, int n, bool flag, long big, float scale, float* scratch, void* profile) {
  const float seen[] = {float(n), float(flag), float(big), scale, float(blockDim.x), float(gridDim.x),
                        float(gridDim.y), scratch ? *scratch : -1, float(profile != nullptr)};
  for (int i = 0; i < 9; ++i) out[i] = seen[i];
}
NEREID_EXPORT(echo, echo))";

constexpr std::string_view ttir =
    R"(module {
  tt.func public @echo(%out: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc("out"(#loc)), )"
    R"(%n: i32 {tt.divisibility = 16 : i32} loc("n"(#loc)), %flag: i1, %big: i64 loc(unknown), )"
    R"(%scale: f32) attributes {noinline = false} {
    tt.return
  }
})";

class FakeCache {
 public:
  FakeCache() {
    pretend_gpu(gpu, [](const jit::KernelSpec& /*spec*/) { return 0; });
    sandbox.write("triton/LAUNCHER/launcher.so", "");
  }

  /// Gives the folder.
  std::string write(const nlohmann::json& changes = nlohmann::json::object(),
                    const std::string& key = "KEY") const {
    nlohmann::json json = nlohmann::json::parse(R"({
      "name": "echo", "triton_version": "3.6.0", "target": {"backend": "cuda", "arch": 90},
      "num_warps": 2, "num_ctas": 1, "num_stages": 3, "maxnreg": null, "shared": 256,
      "launch_pdl": false, "launch_cooperative_grid": false, "global_scratch_size": 0,
      "global_scratch_align": 1, "profile_scratch_size": 0})");
    json.merge_patch(changes);
    const std::filesystem::path folder = sandbox.path() / "triton" / key;
    sandbox.write(folder / "echo.json", json.dump());
    sandbox.write(folder / "echo.ttir", ttir);
    sandbox.write(folder / "echo.cubin", binary());
    return folder;
  }

  static std::string binary() {
    const FileSet files = {{"echo.cu", source}};
    const jit::KernelSpec spec{.name = "echo", .path = "echo.cu", .files = files};
    return interpreter()
        .state()
        .disk()
        .find_or_build(spec, jit::HostCompiler("c++"))
        .entry.build.binary;
  }

  void check_refused(const std::string& folder, ErrorCode code,
                     std::initializer_list<std::string_view> words) {
    check_error(code, words, [&] { const TritonKernel kernel(gpu, folder); });
  }

  Sandbox sandbox;
  Runtime gpu{{.interpret = true}};
};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(FakeCache,
                  "triton: arguments take their parameters' types, and two pointers trail") {
  const Buffer out(gpu, Dtype::f32, {9});
  const TritonKernel plain(gpu, write());
  CHECK(plain.name() == "echo");
  CHECK(plain.scratch_bytes({3, 2}) == 0);
  plain.launch({0, 2}, {out.view(), 16, true, 0, 0});
  CHECK(out.read() == std::vector<double>(9, 0));
  plain.launch({3, 2}, {out.view(), -32, true, std::int64_t{1} << 40, 0.5});
  CHECK(out.read() == std::vector<double>{-32, 1, 0x1p40, 0.5, 64, 3, 2, -1, 0});

  const TritonKernel clustered(
      gpu, write({{"num_ctas", 2}, {"global_scratch_size", 128}, {"global_scratch_align", 128}}));
  CHECK(clustered.scratch_bytes({3, 2}) == 12 * 128);
  Buffer scratch(gpu, Dtype::f32, {13 * 32});
  scratch.write(std::vector<double>(13 * 32, 7));
  const auto launch = [&](const Tensor& memory) {
    clustered.launch({3, 2}, {out.view().data(), 0, false, 5, 2}, nullptr, memory);
  };
  launch(scratch.view());
  CHECK(out.read() == std::vector<double>{0, 0, 5, 2, 64, 6, 2, 7, 0});
  for (const Tensor& wrong :
       {Tensor(), scratch.view().slice(0, 0, 11 * 32), scratch.view().slice(0, 1, 13 * 32)}) {
    check_error(ErrorCode::invalid_argument, {"1536 bytes, aligned to 128"},
                [&] { launch(wrong); });
  }
}

TEST_CASE_FIXTURE(FakeCache, "triton: a launch checks what the kernel was compiled to assume") {
  const TritonKernel kernel(gpu, write());
  const Buffer buffer(gpu, Dtype::f32, {16});
  const Tensor& out = buffer.view();
  const auto refused = [&](std::initializer_list<KernelArgument> arguments,
                           std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {cause}, [&] { kernel.launch({1}, arguments); });
  };
  refused({out, 17, true, 0, 0}, "n to be a multiple of 16, but it is 17");
  refused({out.slice(0, 1, 16), 16, true, 0, 0}, "the address of out to be a multiple of 16");
  refused({out, 16, 1, true, 0, 0},
          "echo(out: *f32:16, n: i32:16, flag: i1, big: i64, scale: f32) takes 5 arguments, not 6");
  refused({out, std::int64_t{1} << 31, true, 0, 0}, "n is 2147483648, which no i32 holds");
  refused({out, 16.0, true, 0, 0}, "n takes an integer");
  refused({16, 16, true, 0, 0}, "out takes a tensor or a pointer");
  refused({out, 16, true, 0, out}, "scale takes a number");
  refused({Tensor(out.data(), Dtype::f16, {4}), 16, true, 0, 0},
          "points to f32, but its tensor is f16");
  check_error(ErrorCode::invalid_argument, {"the grid is (1, 65536, 1)"},
              [&] { kernel.launch({1, 65536}, {out, 16, true, 0, 0}); });
  CHECK(buffer.read() == std::vector<double>(16, 0));
}

TEST_CASE_FIXTURE(FakeCache,
                  "triton: a kernel that cannot be launched here is refused, with the cause") {
  constexpr ErrorCode unsupported = ErrorCode::unsupported;
  check_refused(write({{"triton_version", "3.5.1"}}), unsupported, {"Triton 3.5.1", "3.6.0"});
  check_refused(write({{"triton_version", nullptr}}), unsupported, {"unknown version"});
  check_refused(write({{"target", {{"arch", 80}}}}), unsupported, {"sm_80", "is sm_90"});
  check_refused(write({{"shared", 1 << 20}}), unsupported, {"1048576 bytes of shared memory"});
  check_refused(write({{"profile_scratch_size", 8}}), unsupported, {"profiler"});

  const std::string folder = write();
  check_error(unsupported, {"interpreter"},
              [&] { const TritonKernel kernel(interpreter(), folder); });
  sandbox.write("triton/KEY/echo.ttir",
                "tt.func public @echo(%a: !tt.tensordesc<tensor<8xf16>>) {");
  check_refused(folder, unsupported, {"a has type '!tt.tensordesc"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: a damaged folder is refused, with the file") {
  const auto check_damage = [&](const std::string& file, std::string_view content,
                                std::string_view cause) {
    const std::string folder = write();
    sandbox.write("triton/KEY/" + file, content);
    check_refused(folder, ErrorCode::bad_file, {folder, cause});
  };
  check_damage("echo.cubin", binary().substr(0, binary().size() - 1), "not a whole cubin");
  check_damage("echo.cubin", "", "not a whole cubin");
  check_damage("echo.json", R"({"name": "ech)", "echo.json");
  check_damage("echo.json", "", "'name' is missing");
  check_damage("echo.ttir", ttir.substr(0, 70), "does not declare echo");
  check_refused(write({{"num_warps", 0}}), ErrorCode::bad_file, {"'num_warps' is 0"});
  check_refused(write({{"target", nullptr}}), ErrorCode::bad_file, {"'arch' is missing"});
  check_refused(sandbox.path() / "absent", ErrorCode::bad_file, {"absent", "No such file"});
  check_refused(sandbox.path() / "triton/LAUNCHER", ErrorCode::bad_file, {"holds 0 cubins"});

  const std::string folder = write();
  std::filesystem::remove(folder + "/echo.ttir");
  check_refused(folder, ErrorCode::bad_file, {"echo.ttir is missing"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: the command lists a cache, and why a kernel is refused") {
  write({{"num_ctas", 2}}, "A");
  write({{"triton_version", "3.2.0"}}, "B");
  const std::string cache = sandbox.path() / "triton";
  const ProcessResult result =
      sandbox.run("nereid", {"cache", "list", "--triton", cache, "--json"});
  REQUIRE_MESSAGE(result.status == 0, result.errors);
  const nlohmann::json rows = nlohmann::json::parse(result.output);
  REQUIRE(rows.size() == 2);
  CHECK(rows[0]["key"] == "A");
  CHECK(rows[0]["arch"] == "sm_90");
  CHECK(rows[0]["num_ctas"] == 2);
  CHECK(rows[0]["signature"] == "out: *f32:16, n: i32:16, flag: i1, big: i64, scale: f32");
  CHECK(rows[1]["kernel"] == "echo");
  check_words(rows[1]["refused"].get<std::string>(), {"Triton 3.2.0"});

  const ProcessResult absent = sandbox.run("nereid", {"cache", "list", "--triton", cache + "x"});
  CHECK(absent.status == 2);
  check_words(absent.errors, {"tritonx"});
  check_words(sandbox.run("nereid", {"cache", "list", "--triton", cache, "--spills"}).errors,
              {"excludes"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: the command follows symbolic links") {
  write(nlohmann::json::object(), "A");
  const std::filesystem::path links = sandbox.path() / "links";
  create_directory(links);
  create_directory_symlink(sandbox.path() / "triton/A", links / "A");
  create_directory_symlink(links / "absent", links / "broken");
  create_directory_symlink(links / "loop", links / "loop");
  const ProcessResult result =
      sandbox.run("nereid", {"cache", "list", "--triton", links, "--json"});
  REQUIRE_MESSAGE(result.status == 0, result.errors);
  const nlohmann::json rows = nlohmann::json::parse(result.output);
  REQUIRE(rows.size() == 1);
  CHECK(rows[0]["kernel"] == "echo");
  CHECK(rows[0]["refused"].is_null());
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
