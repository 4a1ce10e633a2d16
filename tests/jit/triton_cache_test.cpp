// bindings/python/tests/in_triton/ holds the same code against Triton's own releases.
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/triton_folders.hpp"

namespace nereid::test {
namespace {

const Echo usual = {
    R"(%out: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc("out"(#loc)), )"
    R"(%n: i32 {tt.divisibility = 16 : i32} loc("n"(#loc)), %flag: i1, %big: i64 loc(unknown), )"
    R"(%scale: f32 loc("/a, %b: c (d\"/kernel.py":3:0))",
    "float* out, int n, bool flag, long big, float scale, float* scratch, void* profile",
    "n, flag, big, scale, blockDim.x, gridDim.x, gridDim.y, scratch ? *scratch : -1, !!profile"};

class FakeCache {
 public:
  FakeCache() {
    pretend_gpu(gpu, [](const jit::KernelSpec& /*spec*/) { return 0; });
    sandbox.write("triton/LAUNCHER/launcher.so", "");
  }

  /// Gives the folder.
  std::string write(const nlohmann::json& changes = nlohmann::json::object(),
                    const std::string& key = "KEY") const {
    return usual.write(sandbox, key, changes);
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
  check_refused(write({{"global_scratch_size", nullptr}}), unsupported, {"before Triton 3.3"});
  check_refused(write({{"target", {{"backend", "hip"}}}}), unsupported, {"'backend'"});
  check_refused(write({{"instrumentation_mode", "gsan"}}), unsupported, {"'instrumentation_mode'"});
  check_refused(write({{"warp_size", 64}}), unsupported, {"'warp_size'"});
  check_refused(write({{"target", {{"arch", 80}}}}), unsupported, {"sm_80", "is sm_90"});
  check_refused(write({{"shared", 1 << 20}}), unsupported, {"1048576 bytes of shared memory"});
  check_refused(write({{"profile_scratch_size", 8}}), unsupported, {"profiler"});

  const std::string folder = write();
  check_error(unsupported, {"interpreter"},
              [&] { const TritonKernel kernel(interpreter(), folder); });
  sandbox.write("triton/KEY/echo.ttir", "tt.func public @echo(%a: !ttng.tensordesc_im2col<8xf16>)");
  check_refused(folder, unsupported, {"a has type '!ttng.tensordesc_im2col"});
}

TEST_CASE_FIXTURE(FakeCache,
                  "triton: a later release loads, unless a new field bears on the launch") {
  const TritonKernel later(gpu, write({{"triton_version", "7.1.0"},
                                       {"enable_new_pass", true},
                                       {"launch_priority", 0},
                                       {"preferred_cluster", nlohmann::json::array()}}));
  CHECK(later.parameters().size() == 5);
  for (const std::string field : {"launch_priority", "preferred_cluster", "debug_scratch_size"})
    check_refused(write({{field, 2}}), ErrorCode::unsupported, {"'" + field + "'"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: the cubin's own parameters must be those that are passed") {
  check_refused(write({{"profile_scratch_size", nullptr}}), ErrorCode::unsupported,
                {"cubin takes parameters of [8, 4, 1, 8, 4, 8, 8] bytes", "[8, 4, 1, 8, 4, 8]"});
  Echo narrower = usual;
  narrower.declared = "%out: !tt.ptr<f32>, %n: i32, %flag: i1, %big: i32, %scale: f32";
  check_refused(narrower.write(sandbox, "KEY", nlohmann::json::object()), ErrorCode::unsupported,
                {"calling convention", "[8, 4, 1, 4, 4, 8, 8]"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: 16-bit scalars, and an older release's clusters") {
  const Echo older = {"%arg0: !tt.ptr<f32>, %arg1: f16, %arg2: bf16, %arg3: i16",
                      "float* out, unsigned short a, unsigned short b, short c, void* scratch",
                      "a, b, c, gridDim.x, gridDim.y, gridDim.z"};
  const TritonKernel kernel(gpu, older.write(sandbox, "KEY",
                                             {{"profile_scratch_size", nullptr},
                                              {"launch_pdl", nullptr},
                                              {"num_ctas", 4},
                                              {"cluster_dims", {2, 2, 1}}}));
  const Buffer out(gpu, Dtype::f32, {6});
  // As a float, the f16 would be a tie, and round down. The bf16 is nearer to 0x3f81.
  kernel.launch({3, 5, 2}, {out.view(), 1 + 0x1p-11 + 0x1p-40, 1 + 0x1.8p-8, -300});
  CHECK(out.read() == std::vector<double>{0x3c01, 0x3f80, -300, 6, 10, 2});
  check_error(ErrorCode::invalid_argument, {"(32767, 65535) on y and z"},
              [&] { kernel.launch({1, 32768}, {out.view(), 0, 0, 0}); });
  check_refused(write({{"num_ctas", 4}, {"cluster_dims", {2, 1, 1}}}), ErrorCode::bad_file,
                {"'cluster_dims' is [2, 1, 1]"});
}

TEST_CASE_FIXTURE(FakeCache,
                  "triton: with no TMA, a descriptor is its tensor's address and layout") {
  const Echo described = {
      "%out: !tt.ptr<f32>, %a: !tt.tensordesc<tensor<8x16xf32, #shared>>, %a_0: i32, %a_1: i32, "
      "%a_2: i64, %a_3: i64, %n: i32",
      "float* out, float* a, long h, long w, long sh, long sw, bool nan, int h2, int w2, long sh2, "
      "long sw2, int n, void* scratch, void* profile",
      "*a, h, w, sh, sw, nan, h2, w2, sh2, sw2, n"};
  const std::string folder = described.write(sandbox, "KEY", nlohmann::json::object());
  std::filesystem::rename(folder + "/echo.ttir", folder + "/echo.source");
  const TritonKernel kernel(gpu, folder);
  CHECK(kernel.parameters() == std::vector<KernelParameter>{
                                   {"out", "*f32"}, {"a", "tensordesc<f32[8,16]>"}, {"n", "i32"}});
  const Buffer out(gpu, Dtype::f32, {11});
  Buffer whole(gpu, Dtype::f32, {3, 8});
  whole.write(std::vector<double>(24, 7));
  const Tensor a = whole.view().slice(1, 0, 5);
  kernel.launch({1}, {out.view(), {a, {.pads_with_nan = true}}, 9});
  CHECK(out.read() == std::vector<double>{7, 3, 5, 8, 1, 1, 3, 5, 8, 1, 9});

  const auto refused = [&](const KernelArgument& argument, std::string_view cause,
                           ErrorCode code = ErrorCode::invalid_argument) {
    check_error(code, {cause}, [&] { kernel.launch({1}, {out.view(), argument, 9}); });
  };
  refused(a.data(), "takes a tensor with 2 axes");
  refused(a.select(0, 0), "takes a tensor with 2 axes");
  refused(Tensor(a.data(), Dtype::i32, {3, 8}), "points to f32, but its tensor is i32");
  refused(a.slice(0, 0, 0), "must be from 1");
  refused(a.transpose(0, 1), "contiguous and aligned");
  refused(a.slice(1, 1, 5), "contiguous and aligned");
  refused(Tensor(a.data(), Dtype::f32, {3, 5}), "contiguous and aligned");
  refused({a, {.rounds_to_tf32 = true}}, "cannot round a", ErrorCode::unsupported);

  const auto with_map = [&](const nlohmann::json& changes) {
    nlohmann::json map = {{"swizzle", 3}, {"elem_type", 7}, {"block_size", {8, 16}}};
    map.merge_patch(changes);
    return described.write(sandbox, "TMA", {{"tensordesc_meta", nlohmann::json::array({map})}});
  };
  check_refused(with_map({{"fp4_padded", true}}), ErrorCode::unsupported, {"'fp4_padded'"});
  check_refused(with_map({{"block_size", {8}}}), ErrorCode::unsupported, {"'tensordesc_meta'"});
  check_refused(with_map({{"is_im2col", false}}), ErrorCode::unsupported, {"[8, 128, 4, 4, 8, 8,"});
}

TEST_CASE_FIXTURE(FakeCache, "triton: a damaged folder is refused, with the file") {
  const auto check_damage = [&](const std::string& file, std::string_view content,
                                std::string_view cause) {
    const std::string folder = write();
    sandbox.write("triton/KEY/" + file, content);
    check_refused(folder, ErrorCode::bad_file, {folder, cause});
  };
  check_damage("echo.cubin", usual.binary().substr(0, usual.binary().size() - 1),
               "not a whole cubin");
  check_damage("echo.cubin", "", "not a whole cubin");
  check_damage("echo.json", R"({"name": "ech)", "echo.json");
  check_damage("echo.json", "", "'name' is missing");
  check_damage("echo.ttir", usual.ir().substr(0, 70), "does not declare echo");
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
  write({{"launch_priority", 1}}, "B");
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
  check_words(rows[1]["refused"].get<std::string>(), {"launch_priority"});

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
