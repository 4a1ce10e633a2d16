// What is too large is refused before it has cost much.
#include <sys/resource.h>

#include <fstream>

#include "autotune/bundle.hpp"
#include "jit/sealed_file.hpp"
#include "support/yaml.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/cache_support.hpp"
#include "tests/harness/child.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::test {
namespace {

std::string repeated(std::string_view text, std::size_t count) {
  std::string all;
  for (std::size_t index = 0; index < count; ++index) all += text;
  return all;
}

/// `read` must throw with these words, in a process that may grow by so many MiB.
void check_refused_within(rlim_t mebibytes, const std::string& words,
                          const std::function<void()>& read) {
  Child reader([&] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * getpagesize() + (mebibytes << 20);
    const rlimit memory{bytes, bytes};
    setrlimit(RLIMIT_AS, &memory);
    try {
      read();
    } catch (const Error& error) {
      if (std::string_view(error.what()).find(words) == std::string_view::npos) throw;
      return true;
    }
    return false;
  });
  CHECK_MESSAGE(reader.succeeds(), words);
}

void check_records_refused(const std::string& text, const std::string& words,
                           rlim_t mebibytes = 64) {
  check_refused_within(mebibytes, words,
                       [&] { std::ignore = autotune::RecordText::parse(text, "the file"); });
}

TEST_SUITE_BEGIN("host");

TEST_CASE("limits: YAML that is too long, too deep or endless is refused") {
  check_records_refused(std::string(max_yaml_bytes + 1, ' '), "larger than 4 MiB");
  check_records_refused(",", "not YAML");
  check_records_refused("version: 1\n---\n,", "not YAML");
  check_records_refused(repeated("- ", 100'000), "32 deep");
  check_records_refused("&loop [*loop]", "inside itself");
  check_records_refused(repeated("-\n", 1 << 20), "1048576 values");

  std::string doubling = "- &0 x\n";
  for (int level = 1; level < 64; ++level) {
    doubling += fmt::format("- &{0} [*{1}, *{1}]\n", level, level - 1);
  }
  check_records_refused(doubling, "1048576 values");
  check_records_refused("- &long " + std::string(1 << 20, 'x') + repeated("\n- *long", 100),
                        "1048576 values");
}

TEST_CASE_FIXTURE(Sandbox, "limits: a record file does not grow past what can be read") {
  const std::string start = "version: 1\ngpu: GPU\nrecords:\nnote: ";
  const std::string full = start + std::string(max_yaml_bytes - start.size(), 'x');
  const std::string file = write("cache/records/GPU.yaml", full);
  Log log(options().log);
  autotune::Records records(cache_dir(), "GPU", log);
  check_error(ErrorCode::bad_file, {"with the new records", "4 MiB"},
              [&] { records.store("add", add_key(), {add_config(1), 1}); });
  CHECK((read_file(file) == full));
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Sandbox, "limits: a file that is too large is not read") {
  const std::string huge = write("huge", "");
  std::filesystem::resize_file(huge, std::uint64_t{1} << 36);
  for (const std::string& file : {huge, std::string("/dev/zero")}) {
    check_refused_within(64, file + " is larger than 16 MiB",
                         [&] { std::ignore = read_file(file); });
  }
}

TEST_CASE("limits: a bundle has a bounded number of records") {
  const auto check_bundle_refused = [](std::size_t files, const std::string& text) {
    std::vector<std::string_view> fields;
    for (std::size_t file = 0; file < files; ++file) fields.insert(fields.end(), {"records", text});
    std::istringstream bundle(jit::seal("nereid bundle 1", fields));
    check_refused_within(64, "256 files of 16 MiB",
                         [&] { const autotune::BundleReader reader(bundle, "the file"); });
  };
  check_bundle_refused(257, "");
  check_bundle_refused(5, std::string(max_yaml_bytes, ' '));
}

TEST_CASE_FIXTURE(WithoutGpu, "limits: the command refuses a model or workloads past them") {
  const std::string deep = std::string(1 << 20, '[') + std::string(1 << 20, ']');
  check_refused({"compile", "--arch", "sm_80", "--model",
                 write("config.json", R"({"text_config": )" + deep + "}")},
                {"config.json", "32 deep"});
  const std::string many =
      workloads({"name,op,dtype,kv_dtype,q_heads,kv_heads,head_dim,causal,page_size,shared_prefix,"
                 "sequences\n",
                 repeated("row,rope,f16,f16,8,2,128,0,0,0,1000000x1:1\n", 10'000)});
  check_refused({"verify", "--workloads", many}, {"workloads.csv:6", "4194304 sequences"});
}

TEST_CASE("limits: lengths are whole words of numbers that fit") {
  using namespace std::string_view_literals;
  for (const std::string_view wrong : {"1x1:2147483648"sv, "1x1:20\0 48"sv, "1x1:20\0junk"sv}) {
    check_error(ErrorCode::invalid_argument, {"COUNTxQUERIES:KEYS"},
                [&] { std::ignore = parse_sequences(wrong); });
  }
  check_refused_within(64, "1048576 sequences",
                       [] { std::ignore = parse_sequences("2000000000x1:1"); });
}

TEST_CASE("limits: heads and pages too many for 32-bit sums are refused") {
  const auto check_shape_refused = [](const auto& shape) {
    check_error(ErrorCode::unsupported, {"2^20", "2147483647"},
                [&] { prepare(interpreter(), shape, {1, 1}); });
  };
  check_shape_refused(FlashShape{.q_heads = INT32_MAX, .kv_heads = 1, .head_dim = 64});
  check_shape_refused(PagedShape{.q_heads = INT32_MAX, .kv_heads = 1, .head_dim = 64});
  check_shape_refused(
      PagedShape{.q_heads = 1, .kv_heads = 1, .head_dim = 64, .page_size = INT32_MAX});
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
