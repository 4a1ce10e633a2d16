#include <cmath>

#include "examples/masks.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/attention_support.hpp"

namespace nereid::test {
namespace {

FlashArgs random_call(Workspace& workspace, int tokens) {
  return {.q = workspace.normal(Dtype::bf16, {2, tokens, 2, 64}),
          .k = workspace.normal(Dtype::bf16, {2, tokens, 1, 64}),
          .v = workspace.normal(Dtype::bf16, {2, tokens, 1, 64}),
          .out = workspace.poisoned(Dtype::bf16, {2, tokens, 2, 64})};
}

void check_on_both_loops(Workspace& workspace, FlashArgs args,
                         const AttentionReference::HostFunction& function) {
  const AttentionReference reference = reference_for(workspace, args, function);
  for (const Path path : flash_paths()) {
    INFO(name_of(path));
    args.config = config_of(path);
    workspace.poison(args.out);
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference));
  }
}

TEST_CASE("the document mask keeps each token within its document") {
  Workspace workspace(runtime());
  const std::vector<double> starts = {0, 5, 290, 333, 0, 200, 200, 333};
  std::vector<double> document;
  for (const int index : {0, 1, 2, 4, 5, 6}) {
    document.insert(document.end(), static_cast<int>(starts[index + 1] - starts[index]), index % 4);
  }
  const ScoreFunction function = example::document_mask();
  const std::array tensors = {workspace.filled(Dtype::i32, {2, 333}, document),
                              workspace.filled(Dtype::i32, {2, 4}, starts)};
  FlashArgs args = random_call(workspace, 333);
  args.causal = true;
  args.scoring = {.function = &function, .function_tensors = tensors};
  check_on_both_loops(
      workspace, args, [&](auto batch, auto /*head*/, auto query, auto key, double score) {
        return document[batch * 333 + query] == document[batch * 333 + key] ? score : -HUGE_VAL;
      });
}

TEST_CASE("the prefix mask shows the prefix to all") {
  Workspace workspace(runtime());
  const std::array prefixes = {150.0, 0.0};
  const ScoreFunction function = example::prefix_lm_mask();
  const std::array tensors = {workspace.filled(Dtype::i32, {2}, prefixes)};
  FlashArgs args = random_call(workspace, 260);
  args.scoring = {.function = &function, .function_tensors = tensors};
  check_on_both_loops(
      workspace, args, [&](auto batch, auto /*head*/, auto query, auto key, double score) {
        return key <= query || key < static_cast<int>(prefixes.at(batch)) ? score : -HUGE_VAL;
      });
}

TEST_CASE("score and mask functions work with the built-in features") {
  Workspace workspace(runtime());
  const Tensor table = workspace.normal(Dtype::f16, {2, 20});
  const HostTensor on_host = workspace.download(table);
  const ScoreFunction function({.mask = "return (query + key + batch) % 3 != 0;",
                                .score = "return score + table(head, abs(position - key));",
                                .tensors = {{"table", Dtype::f16, 2}}});
  FlashArgs args = random_call(workspace, 150);
  args.scoring = {
      .soft_cap = 5, .function = &function, .function_tensors = {&table, 1}, .window = {60, 30}};
  check_on_both_loops(workspace, args,
                      [&](auto batch, auto head, auto query, auto key, double score) {
                        const std::int64_t distance = std::abs(query - key);
                        return (query + key + batch) % 3 == 0
                                   ? -HUGE_VAL
                                   : score + (distance < 20 ? on_host.at({head, distance}) : 0);
                      });
}

TEST_CASE("tiles outside a function's range are never read, on any path") {
  const ScoreFunction function({.range = "return {1000, 1004};", .mask = "return key != 1003;"});
  const auto poison_far_away = [](int key) { return std::abs(key - 1000) > 300 ? NAN : key % 100; };
  check_everywhere({.keys = 2000, .v = poison_far_away, .scoring = {.function = &function}}, {1});
}

TEST_CASE("two functions that differ in their text alone are two kernels") {
  for (const int kept : {1, 2}) {
    const ScoreFunction function({.mask = "return key == " + std::to_string(kept) + ";"});
    CHECK(solve(Path::mma, {.keys = 4, .scoring = {.function = &function}}).out[0] == kept + 1);
  }
}

TEST_CASE("a wrong score function names the cause") {
  const auto run = [](const ScoreFunction::Source& source) {
    const ScoreFunction function(source);
    std::ignore = solve(Path::mma, {.scoring = {.function = &function}});
  };
  check_error(ErrorCode::compile_failed, {"ScoreFunction::score", "2", "missing"},
              [&] { run({.score = "\nreturn missing;"}); });
  check_error(ErrorCode::invalid_argument, {"return"}, [&] { run({.mask = "key < 3"}); });
  check_error(ErrorCode::invalid_argument, {"'a b'"}, [&] { run({.tensors = {{"a b"}}}); });
  check_error(ErrorCode::invalid_argument, {"'key'", "taken"},
              [&] { run({.tensors = {{"key"}}}); });
  check_error(ErrorCode::invalid_argument, {"takes 1 tensors"},
              [&] { run({.tensors = {{"table"}}}); });
}

}  // namespace
}  // namespace nereid::test
