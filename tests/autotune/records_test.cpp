// The file of tuning records, which people edit and processes share.
#include "autotune/records.hpp"

#include <locale>
#include <thread>

#include "tests/harness/add_operation.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using autotune::Records;

std::string frozen_text() {
  return std::string(test_files().at("tests/fixtures/records-version-1.yaml"));
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

Config config_in(const std::optional<autotune::Record>& record) {
  return record ? record->config : Config{};
}

struct RecordsFolder : Sandbox {
  static constexpr std::string_view file = "cache/records/NVIDIA-H200.yaml";
  Log log{options().log};

  Records open(const std::string& gpu = "NVIDIA H200") { return {cache_dir(), gpu, log}; }
  [[nodiscard]] std::string text() const { return read_file(path() / file).value_or(""); }

  void check_frozen_records() {
    const Key flash({{"DTYPE", Dtype::bf16},
                     {"HEAD_DIM", 128},
                     {"GROUP", 4},
                     {"CAUSAL", 1},
                     {"NEW_FEATURE", 0}},
                    {{"rows", 400000}, {"queries", 4096}, {"keys", 2049}});
    const Key rope(
        {{"DTYPE", Dtype::f16}, {"HEAD_DIM", 128}, {"Q_HEADS", 32}, {"K_HEADS", 32}, {"VECTOR", 8}},
        {{"rows", 131072}});
    const Records records = open();
    CHECK(config_in(records.find("flash", flash)) ==
          Config{{{"BLOCK_HEIGHT", 128}, {"BLOCK_WIDTH", 176}}, 0, 2, 0});
    CHECK(config_in(records.find("rope", rope)) ==
          Config{.constants = {{"BLOCK_HEIGHT", 16}, {"BLOCK_WIDTH", 64}},
                 .num_warps = 4,
                 .maxnreg = 64});
    CHECK(!records.find("flash", rope));
    CHECK(warnings.empty());
  }

  /// The file costs a warning with these words, gives no records, and is never overwritten.
  void check_refused(const std::string& content, std::initializer_list<std::string_view> words) {
    write(file, content);
    warnings.clear();
    Records records = open();
    CHECK(records.size() == 0);
    REQUIRE(warnings.size() == 1);
    check_words(warnings[0], words);
    check_error(ErrorCode::bad_file, words, [&] { records.check_writable(); });
    check_error(ErrorCode::bad_file, words,
                [&] { records.store("add", add_key(), {add_config(1), 1}); });
    CHECK(text() == content);
  }
};

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(RecordsFolder, "records: version 1 is read, however an editor has saved it") {
  const std::string frozen = frozen_text();
  for (const std::string& content :
       {frozen, "\xef\xbb\xbf" + frozen, replaced(frozen, "\n", "\r\n"),
        replaced(frozen, "\n", "\r"), replaced(frozen, "\n", "  # a comment\n\n"),
        "---\n" + frozen + "---\n",
        replaced(frozen, "HEAD_DIM: 128", "HEAD_DIM: '128', OLD_FEATURE: 0"),
        replaced(frozen, "BLOCK_WIDTH: 64", "BLOCK_WIDTH: 064"),
        replaced(frozen, "CAUSAL: 1", "CAUSAL: true"), replaced(frozen, "bf16", "BFloat16"),
        replaced(frozen, "keys: 4096", "keys: 04096")}) {
    CAPTURE(content);
    write(file, content);
    check_frozen_records();
  }
}

TEST_CASE_FIXTURE(RecordsFolder, "records: a new one keeps the others, and a user's own fields") {
  write(file, frozen_text() + "    note: from the night run\nowner: me\n");
  open().store("add", add_key(), {add_config(2), 3});
  open().store("add", add_key(), {add_config(6), 1234.5});
  check_frozen_records();
  CHECK(open().size() == 3);
  CHECK(config_in(open().find("add", add_key())) == add_config(6));
  check_words(text(), {"note: from the night run", "owner: me", "microseconds: 1234.50"});
}

TEST_CASE_FIXTURE(RecordsFolder, "records: a new one does not change another through an alias") {
  write(file,
        "version: 1\ngpu: NVIDIA H200\nrecords:\n"
        "- {operation: add, shape: {AMOUNT: 1}, sizes: {count: 4}, config: &both {VARIANT: 2}}\n"
        "- {operation: add, shape: {AMOUNT: 2}, sizes: {count: 4}, config: *both}\n");
  open().store("add", add_key(1), {add_config(6), 1});
  CHECK(config_in(open().find("add", add_key(1))) == add_config(6));
  CHECK(config_in(open().find("add", add_key(2))) == Config{{{"VARIANT", 2}}});
}

TEST_CASE_FIXTURE(RecordsFolder, "records: a first use spares what a full search found meanwhile") {
  Records host = open();
  const autotune::Record searched{add_config(6), 5, 9};
  open().store("add", add_key(), searched);
  host.store("add", add_key(), {add_config(2), 7, 9, true});
  host.store("add", add_key(2), {add_config(2), 7, 9, true});
  CHECK(open().find("add", add_key()) == searched);
  CHECK(open().find("add", add_key(2)) == autotune::Record{add_config(2), 7, 9, true});
}

TEST_CASE_FIXTURE(RecordsFolder,
                  "records: the nearest is of the same shape, and the larger of two") {
  Records records = open();
  for (const int count : {4, 64, 1024}) records.store("add", add_key(1, count), {add_config(1)});
  records.store("add", add_key(2, 16), {add_config(1)});
  const auto any = [](const Key& /*key*/) { return true; };
  CHECK(records.nearest("add", add_key(1, 4), any) == add_key(1, 4));
  CHECK(records.nearest("add", add_key(1, 8), any) == add_key(1, 4));
  CHECK(records.nearest("add", add_key(1, 16), any) == add_key(1, 64));
  CHECK(records.nearest("add", add_key(1, 1 << 20), any) == add_key(1, 1024));
  CHECK(!records.nearest("add", add_key(3, 4), any));
  CHECK(!records.nearest("rope", add_key(1, 4), any));
}

TEST_CASE_FIXTURE(RecordsFolder, "records: racing writers lose nothing") {
  constexpr int writers = 8;
  constexpr int each = 5;
  {
    std::vector<std::jthread> threads;
    threads.reserve(writers);
    for (int writer = 0; writer < writers; ++writer) {
      threads.emplace_back([&, writer] {
        Records own = open();  // As in a process of its own, only the file lock orders them.
        for (int i = 1; i <= each; ++i)
          own.store("add", add_key(writer * each + i), {add_config(i), 1});
      });
    }
  }
  CHECK(open().size() == writers * each);
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(RecordsFolder, "records: a broken file is reported by line, and left as it is") {
  const auto with = [](auto from, auto to) { return replaced(frozen_text(), from, to); };
  check_refused(with("rows: 131072}", "rows: 131072]"), {"NVIDIA-H200.yaml:12:"});
  check_refused(with("176", "wide"), {"yaml:8:", "'wide' is not a whole number"});
  check_refused(with("131072", "131 072"), {"yaml:12:", "'131 072' is not a whole number"});
  check_refused(with("131072", "100000"), {"yaml:12:", "100000", "power of two"});
  check_refused(with("CAUSAL: 1", "CAUSAL: maybe"), {"yaml:6:", "'maybe'"});
  check_refused(with("maxnreg: 64", "num_warps: 8"), {"yaml:13:", "'num_warps' is given twice"});
  check_refused(with("    sizes: {rows", "    size: {rows"), {"yaml:10:", "'sizes' is missing"});
  check_refused(frozen_text() + frozen_text(), {"yaml:16:", "'version' is given twice"});
  check_refused(frozen_text() + "---\n" + frozen_text(), {"yaml:17:", "second document"});
  check_refused(with("CAUSAL", "CAUSAL\xff"), {"yaml:6:", "printable ASCII"});
  check_refused("just some text", {"yaml:1:", "'version' is missing"});
}

TEST_CASE_FIXTURE(RecordsFolder, "records: those of another version or GPU are not used") {
  check_refused(replaced(frozen_text(), "version: 1", "version: 2"), {"reads version 1, not 2"});
  check_refused(replaced(frozen_text(), "H200", "H100"), {"'NVIDIA H100', not 'NVIDIA H200'"});

  write(file, frozen_text());
  Records other = open("NVIDIA A100/PCIe");
  CHECK(other.size() == 0);
  other.store("add", add_key(), {add_config(1), 1});
  CHECK(other.path().filename() == "NVIDIA-A100-PCIe.yaml");
  CHECK(text() == frozen_text());
}

TEST_CASE_FIXTURE(RecordsFolder, "records: the locale changes nothing") {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  struct InGerman {
    std::locale before = std::locale::global(std::locale(std::locale::classic(), new German));
    ~InGerman() { std::locale::global(before); }
  } const in_german;

  write(file, frozen_text());
  open().store("add", add_key(2000, 4096), {add_config(3000), 1234.5});
  check_frozen_records();
  check_words(text(), {"AMOUNT: 2000", "count: 4096", "VARIANT: 3000", "microseconds: 1234.50"});
  check_refused(replaced(frozen_text(), "176", "1.024"), {"'1.024' is not a whole number"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
