// The input as a workloads file.
#include "tools/nereid/readers/workload_file.hpp"

#include "nereid/error.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness.hpp"

namespace nereid::test {

void fuzz(std::string_view input) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7f; };
  expect(std::ranges::none_of(printable(input), is_control), "no control character is shown");
  try {
    for (const Workload& row : cli::parse_workloads("the input", std::string(input)).rows) {
      expect(!row.name.empty() && row.batch() > 0, "a row has a name and sequences");
      expect(row.q_heads > 0 && row.kv_heads > 0 && row.head_dim > 0 && row.page_size > 0,
             "every size is positive");
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace nereid::test
