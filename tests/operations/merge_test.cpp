#include <cmath>

#include "operations/trials/reference.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

TEST_CASE("attention over parts of the keys merges, in place, into attention over all") {
  Workspace workspace(runtime());
  FlashArgs whole = {.q = workspace.normal(Dtype::f32, {2, 9, 2, 64}),
                     .k = workspace.normal(Dtype::f32, {2, 150, 2, 64}),
                     .v = workspace.normal(Dtype::f32, {2, 150, 2, 64}),
                     .scoring = {.sinks = workspace.normal(Dtype::f32, {2}, 3)}};
  std::vector<AttentionResult> parts;
  for (const auto& [begin, end] : {std::pair(0, 7),
                                   {7, 7},
                                   {7, 9},
                                   {9, 20},
                                   {20, 20},
                                   {20, 100},
                                   {100, 101},
                                   {101, 120},
                                   {120, 150}}) {
    parts.push_back(
        {workspace.poisoned(Dtype::f32, {2, 9, 2, 64}), workspace.poisoned(Dtype::f32, {2, 2, 9})});
    flash_attention(runtime(), {.q = whole.q,
                                .k = whole.k.slice(1, begin, end),
                                .v = whole.v.slice(1, begin, end),
                                .out = parts.back().out,
                                .lse = parts.back().lse,
                                .scoring = begin == 0 ? whole.scoring : Scoring{}});
  }
  merge(runtime(), {parts, parts[0]});
  whole.out = parts[0].out;
  whole.lse = parts[0].lse;
  check_accuracy(compare(workspace, whole, reference_for(workspace, whole)));
}

TEST_CASE("merge takes odd views, any width and another dtype") {
  for (const int dim : {8, 72, 512}) {
    Workspace workspace(runtime());
    const auto part = [&] {
      return AttentionResult{workspace.normal(Dtype::f32, {3, 7, dim + 8})
                                 .slice(2, dim == 72 ? 1 : 8, dim + (dim == 72 ? 1 : 8))
                                 .transpose(0, 1),
                             workspace.normal(Dtype::f32, {3, 7}, 5).transpose(0, 1)};
    };
    const std::array parts = {part(), part(), part()};
    const MergeArgs args = {
        parts,
        {workspace.poisoned(Dtype::f16, {7, 3, dim}), workspace.poisoned(Dtype::f32, {7, 3})}};
    merge(runtime(), args);
    check_accuracy(compare(workspace, args));
  }
}

TEST_CASE("parts that saw no key count for nothing, whatever they hold") {
  Workspace workspace(runtime());
  const AttentionResult empty = {workspace.poisoned(Dtype::bf16, {1, 1, 64}),
                                 workspace.filled(Dtype::f32, {1, 1}, std::array{-HUGE_VAL})};
  const AttentionResult result = {workspace.poisoned(Dtype::bf16, {1, 1, 64}),
                                  workspace.poisoned(Dtype::f32, {1, 1})};
  merge(runtime(), {std::vector(6, empty), result});
  CHECK(workspace.download(result.out).values() == std::vector<double>(64, 0));
  CHECK(workspace.download(result.lse).values()[0] == -HUGE_VAL);

  check_error(ErrorCode::invalid_argument, {"1 to 16 parts"},
              [&] { merge(runtime(), {{}, result}); });
  check_error(ErrorCode::invalid_argument, {"each part's lse", "missing"},
              [&] { merge(runtime(), {std::array{AttentionResult{empty.out}}, result}); });
}

TEST_CASE("merge takes an lse of +inf as FlashAttention 2's mark of an empty part") {
  Workspace workspace(runtime());
  const auto part = [&](double value, const std::array<double, 2>& lses) {
    return AttentionResult{workspace.filled(Dtype::f32, {2, 1, 64}, std::array{value}),
                           workspace.filled(Dtype::f32, {2, 1}, lses)};
  };
  const std::array parts = {part(1, {0, HUGE_VAL}), part(0, {HUGE_VAL, HUGE_VAL})};
  merge(runtime(), {parts, parts[1]});
  CHECK(workspace.download(parts[1].out.select(2, 0)).values() == std::vector{1.0, 0.0});
  CHECK(workspace.download(parts[1].lse).values() == std::vector{0.0, -HUGE_VAL});
}

}  // namespace
}  // namespace nereid::test
