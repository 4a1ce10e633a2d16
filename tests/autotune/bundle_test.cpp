// `nereid cache export` and `import`, and deployments that have no compiler.
#include "autotune/bundle.hpp"

#include "jit/sealed_file.hpp"
#include "tests/harness/cache_support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

std::string record(int rows, int warps) {
  return "  - {operation: rope, shape: {HEAD_DIM: 64}, sizes: {rows: " + std::to_string(rows) +
         "}, config: {num_warps: " + std::to_string(warps) + "}}\n";
}

std::string record_file(const std::string& gpu, const std::string& records) {
  return "version: 1\ngpu: " + gpu + "\nrecords:\n" + records;
}

struct Bundles : MadeUpCache {
  std::string bundle = path() / "kernels.bundle";

  void write_bundle(const std::vector<std::string_view>& fields) const {
    write_file(bundle, jit::seal("nereid bundle 1", fields));
  }

  void check_import_refused(std::initializer_list<std::string_view> words) const {
    const auto before = snapshot();
    check_refused({"cache", "import", bundle}, words);
    CHECK(snapshot() == before);
  }

  /// Moves the cache through a bundle into a read-only folder. The command must then succeed there
  /// with no compiler, and its result is given.
  [[nodiscard]] ProcessResult deploy_and_run(const Words& command) {
    CHECK(json_of({"cache", "export", bundle})["kernels"] > 0);
    fs::remove_all(cache_dir());
    CHECK(json_of({"cache", "import", bundle})["new_kernels"] > 0);
    const auto allow = [&](fs::perms permissions) {
      for (const fs::path& folder : {cache_dir(), cache_dir() / "kernels"}) {
        fs::permissions(folder, permissions);
      }
    };
    allow(fs::perms::owner_read | fs::perms::owner_exec);
    variables.insert(variables.end(), {"NEREID_NVRTC=no-libnvrtc.so", "PATH=", "NEREID_LOG=1"});
    const ProcessResult result = nereid(command);
    allow(fs::perms::owner_all);
    CHECK_MESSAGE(result.status == 0, result.errors);
    CHECK_MESSAGE(result.errors.find("warning") == std::string::npos, result.errors);
    CHECK_MESSAGE(result.errors.find("compiled") == std::string::npos, result.errors);
    return result;
  }
};

TEST_CASE_FIXTURE(Bundles, "bundle: a GPU runs what was compiled without it" * needs_gpu()) {
  const std::string arch = runtime().device().arch;
  for (const char* operation : {"rope", "paged"}) {
    CHECK(!json_of({"compile", operation, "--arch", arch}).empty());
  }
  variables.clear();
  check_words(deploy_and_run({"verify", "paged"}).errors, {"loaded nereid_paged"});
  CHECK(json_of({"verify", "rope"}).at(0)["passed"] == true);
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Bundles, "bundle: the interpreter runs from one, with no compiler") {
  variables = {"NEREID_INTERPRET=1"};
  const Words verify = {"verify", "merge", "--sequences", "1x5:5"};
  REQUIRE(nereid(verify).status == 0);
  check_words(deploy_and_run(verify).errors, {"loaded nereid_merge"});
  check_refused({"verify", "rope"}, {"cannot start its compiler"});
}

TEST_CASE_FIXTURE(Bundles, "bundle: its sm_90a kernels are found with no NVRTC") {
  const Words compile = {"compile", "merge", "--arch", "sm_90a"};
  REQUIRE(nereid(compile).status == 0);
  check_words(deploy_and_run(compile).output, {"nereid_merge", "sm_90a"});
  check_refused({"compile", "merge", "--arch", "sm_80"}, {"NVRTC cannot be loaded"});
}

TEST_CASE_FIXTURE(Bundles, "bundle: export takes what is whole and chosen, and changes nothing") {
  check_refused({"cache", "export", bundle}, {"nothing to export"});
  jit::CacheEntry hopper = made_up_entry("aa");
  hopper.arch = "sm_90a";
  hopper.build.binary = std::string("\0\n\xff", 3);
  put(hopper);
  put(made_up_entry("bb"));
  fs::resize_file(put(made_up_entry("cc")), 100);
  const std::string records = "# Mine\n" + record_file("Some GPU", record(1, 2));
  write("cache/records/Some-GPU.yaml", records);
  write("cache/records/Empty.yaml", "");

  const auto before = snapshot();
  check_refused({"cache", "export", path()}, {"not a regular file"});
  check_refused({"cache", "export", path() / "missing" / "out"}, {"cannot open", "missing"});
  CHECK(json_of({"cache", "export", bundle})["kernels"] == 2);
  CHECK(json_of({"cache", "export", bundle, "--records-only"})["kernels"] == 0);
  CHECK(json_of({"cache", "export", bundle, "--arch", "sm_90a"})["kernels"] == 1);
  auto after = snapshot();
  after.erase(bundle);
  CHECK(after == before);

  fs::remove_all(cache_dir());
  CHECK(json_of({"cache", "import", bundle})["new_records"] == 1);
  CHECK(listed() == Words{"aa"});
  CHECK(nereid({"cache", "dump", "aa", "--cubin"}).output == hopper.build.binary);
  CHECK(read_file(cache_dir() / "records/Some-GPU.yaml") == records);
}

TEST_CASE_FIXTURE(Bundles, "bundle: export and import need less memory than it has bytes") {
  for (int index = 10; index < 90; ++index) put(made_up_entry(std::to_string(index), 1 << 20));
  variables.insert(variables.end(), {"prlimit", fmt::format("--data={}", 32 << 20)});
  const auto exported = json_of({"cache", "export", bundle});
  CHECK(exported["bytes"] == fs::file_size(bundle));
  fs::remove_all(cache_dir());
  CHECK(json_of({"cache", "import", bundle})["new_kernels"] == 80);
}

TEST_CASE_FIXTURE(Bundles, "bundle: export writes the bytes of version 1") {
  const std::string records = record_file("Some GPU", record(1, 2));
  write("cache/records/Some-GPU.yaml", records);
  put(made_up_entry("bb"), std::chrono::hours(1));
  put(made_up_entry("aa"));
  write_bundle({"records", records, "kernel", made_up_entry("aa").serialise(), "kernel",
                made_up_entry("bb").serialise()});
  CHECK(json_of({"cache", "export", path() / "new"})["kernels"] == 2);
  CHECK(read_file(path() / "new") == read_file(bundle));
}

TEST_CASE_FIXTURE(Bundles, "bundle: import adds to the cache, and replaces only what is damaged") {
  const std::string own =
      write("cache/records/Some-GPU.yaml",
            record_file("Some GPU", record(1, 2) + record(2, 2)) + "owner: ada\n");
  put(made_up_entry("aa", 1));
  fs::resize_file(put(made_up_entry("bb")), 100);
  write_bundle({"records", record_file("Some GPU", record(2, 8) + record(4, 16)), "kernel",
                made_up_entry("aa", 2).serialise(), "kernel", made_up_entry("bb").serialise()});
  CHECK(json_of({"cache", "import", bundle}) == json{{"new_kernels", 1},
                                                     {"present_kernels", 1},
                                                     {"skipped_kernels", 0},
                                                     {"new_records", 1},
                                                     {"overruled_records", 1}});
  const std::string merged = read_file(own).value_or("");
  check_words(merged, {"owner: ada", "{rows: 1}, config: {num_warps: 2}",
                       "{rows: 2}, config: {num_warps: 2}", "{rows: 4}, config: {num_warps: 16}"});
  CHECK(nereid({"cache", "dump", "aa", "--cubin"}).output == "b");
  CHECK(json_of({"cache", "verify"}).empty());

  write_file(own, "# A comment\n" + merged);
  CHECK(json_of({"cache", "import", bundle})["new_records"] == 0);
  CHECK(read_file(own) == "# A comment\n" + merged);
}

TEST_CASE_FIXTURE(Bundles, "bundle: one that cannot be imported whole changes nothing") {
  check_import_refused({"no file", "kernels.bundle"});
  write_file(bundle, "PK");
  check_import_refused({"not a bundle"});
  write_file(bundle, "nereid bundle 2\n");
  check_import_refused({"version 2", "reads version 1"});

  const std::string entry = made_up_entry("aa").serialise();
  const std::string records = record_file("Some GPU", record(1, 2));
  write_bundle({"kernel", entry, "records", records});
  fs::resize_file(bundle, fs::file_size(bundle) - 1);
  check_import_refused({"damaged"});
  write_bundle({"kernel", entry, "records", records, "records", "version: 1\ngpu: [\n"});
  check_import_refused({"the records in", "kernels.bundle"});
  write_bundle({"kernel", entry, "script", ""});
  check_import_refused({"unknown kind", "script"});

  write_bundle({"records", records, "kernel", made_up_entry("aa", 1 << 20).serialise()});
  variables.emplace_back("NEREID_CACHE_MAX_MIB=1");
  check_import_refused({"NEREID_CACHE_MAX_MIB"});
  CHECK(!fs::exists(cache_dir()));

  write("cache/records/Other.yaml", "version: [");
  write_bundle({"kernel", entry, "records", records, "records", record_file("Other", "")});
  check_import_refused({"Other.yaml:"});

  fs::resize_file(bundle, autotune::max_bundle_bytes + 1);
  check_refused({"cache", "import", bundle}, {"4 GiB"});
  check_refused({"cache", "import", path()}, {"not a regular file"});
}

TEST_CASE_FIXTURE(Bundles, "bundle: no name in it leads out of the cache") {
  jit::CacheEntry entry = made_up_entry("aa");
  entry.key = "../../outside";
  write_bundle({"kernel", entry.serialise()});
  check_import_refused({"../../outside", "not a cache key"});
  write_bundle({"records", record_file(R"("..\0")", record(1, 2))});
  check_import_refused({"not the name of a GPU"});

  write_bundle({"records", record_file("../../outside", record(1, 2))});
  CHECK(json_of({"cache", "import", bundle})["new_records"] == 1);
  for (const auto& [file, state] : snapshot()) {
    CHECK((file == bundle || fs::path(file).parent_path() == cache_dir() / "records"));
  }
}

TEST_CASE_FIXTURE(Bundles, "bundle: version 1 opens, and no cut or changed byte goes unnoticed") {
  // Every release must open this file as it is. Its one kernel is in no release's format.
  const std::string frozen(test_files().at("tests/fixtures/bundle-version-1.txt"));
  write_file(bundle, frozen);
  const json imported = json_of({"cache", "import", bundle});
  CHECK(imported["new_records"] == 1);
  CHECK(imported["skipped_kernels"] == 1);
  check_words(read_file(cache_dir() / "records/NVIDIA-H200.yaml").value_or(""),
              {"BLOCK_WIDTH: 64"});

  for (std::size_t at = 0; at < frozen.size(); ++at) {
    std::string changed = frozen;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, frozen.substr(0, at)}) {
      std::istringstream file(damaged);
      check_error(ErrorCode::bad_file, {"the file"},
                  [&] { const autotune::BundleReader reader(file, "the file"); });
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
