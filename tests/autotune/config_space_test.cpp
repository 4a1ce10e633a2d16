// The YAML of defaults and search spaces, as people write it.
#include "autotune/config_space.hpp"

#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

autotune::ConfigSpace space_of(const std::string& yaml) {
  return autotune::ConfigSpace(
      {.name = "mine", .source = "int total_stages = BLOCK * num_cta;", .configs_yaml = yaml});
}

TEST_SUITE_BEGIN("host");

TEST_CASE("config space: a rule holds for a value by any of its names") {
  const Key key({{"CAUSAL", 1}, {"MASK", 0}, {"DTYPE", Dtype::bf16}, {"DIM", 64}}, {{"rows", 8}});
  const auto holds = [&](const std::string& rule) {
    return space_of("defaults: [{" + rule + "}]").defaults.at(0).holds_for(key);
  };
  for (const std::string when : {"CAUSAL: true", "CAUSAL: Yes", "MASK: false", "DTYPE: bfloat16",
                                 "DTYPE: BF16", "DTYPE: torch.bfloat16", "DIM: 064", "DIM: '64'"})
    CHECK_MESSAGE(holds("when: {" + when + "}"), when);
  for (const std::string when : {"CAUSAL: false", "DTYPE: float16", "DIM: 52"})
    CHECK_MESSAGE(!holds("when: {" + when + "}"), when);
  CHECK(holds("up_to: {rows*DIM: 0512}"));
  CHECK(!holds("up_to: {rows * DIM: 511}"));
}

TEST_CASE("config space: a number is decimal, unless it says 0x") {
  const auto space = space_of(
      "defaults: [config: {BLOCK: 0256, FAST: true}]\r"
      "search: {BLOCK: [010, 0x20, +64, 128.0], FAST: [false, true]}\r"
      "verified: [{BLOCK: 064}]");
  CHECK(space.defaults.at(0).config == Config{{{"BLOCK", 256}, {"FAST", 1}}, 4});
  CHECK(space.search.at("BLOCK") == std::vector{10, 32, 64, 128});
  CHECK(space.search.at("FAST") == std::vector{0, 1});
  CHECK(space.verified == std::vector{Config{{{"BLOCK", 64}}, 4}});
}

TEST_CASE("config space: a repeat, a slip or a value that no key has is refused with its line") {
  const auto check_refused = [](const std::string& line, std::string_view cause) {
    check_error(ErrorCode::invalid_argument, {"line 3", cause},
                [&] { std::ignore = space_of("defaults:\n  - config: {BLOCK: 1}\n" + line); });
  };
  check_refused("  - config: {BLOCK: 1, BLOCK: 2}", "'BLOCK' is given twice");
  check_refused("  - when: {DIM: 1, DIM: 2}", "'DIM' is given twice");
  check_refused("    config: {BLOCK: 2}", "'config' is given twice");
  check_refused("defaults: []", "'defaults' is given twice");
  check_refused("search: {BLOCK: [1], BLOCK: [2]}", "'BLOCK' is given twice");
  for (const std::string slip : {"num_warp", "num_wraps", "numWarps", "num-warps", "warps"})
    check_refused("  - config: {" + slip + ": 2}", "write num_warps");
  check_refused("search: {stages: [2]}", "write num_stages");
  check_refused("verified: [{max_nreg: 64}]", "write maxnreg");
  check_refused("  - when: {DTYPE: bfloat}", "'bfloat' is neither");
  check_refused("  - config: {BLOCK: 1.5}", "'1.5' is not a whole number");
  check_refused("  - config: {BLOCK: 4294967296}", "more than an int holds");
  check_refused("  - config: {num_warps: 33}", "from 1 to 32");
}

TEST_CASE("config space: a constant may be named much like a field") {
  const auto space = space_of("defaults: [config: {num_cta: 2, num_pages: 3, STAGES: 4}]");
  CHECK(space.defaults.at(0).config.constants.size() == 3);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
