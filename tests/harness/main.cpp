// Runs the suite, names the tests that this machine cannot run, and ends with the counts.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <string>

#include <fmt/format.h>

namespace {

std::string& summary() {
  static std::string text;
  return text;
}

/// doctest's own count of skipped tests includes those that a filter leaves out.
class Tally final : public doctest::IReporter {
 public:
  explicit Tally(const doctest::ContextOptions& /*options*/) {}

  void test_case_skipped(const doctest::TestCaseData& test) override {
    if (!test.m_skip) return;
    ++skipped_;
    names_ += fmt::format("skipped: {}\n", test.m_name);
  }

  void test_run_end(const doctest::TestRunStats& run) override {
    summary() = fmt::format("{}{} passed, {} failed, {} skipped\n", names_,
                            run.numTestCasesPassingFilters - run.numTestCasesFailed,
                            run.numTestCasesFailed, skipped_);
  }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_case_start(const doctest::TestCaseData& /*test*/) override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}

 private:
  int skipped_ = 0;
  std::string names_;
};

}  // namespace

REGISTER_LISTENER("tally", 0, Tally);

int main(int count, char** words) {
  const int status = doctest::Context(count, words).run();
  std::fputs(summary().c_str(), stdout);
  return status;
}
