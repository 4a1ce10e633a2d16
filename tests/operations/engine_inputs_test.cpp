// What engines have in hand: padded batches, 64-bit indices, and parameters in the model's dtype.
#include <algorithm>
#include <cmath>

#include "operations/trials/reference.hpp"
#include "tests/operations/flash_support.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

struct Padded {
  std::vector<double> offsets;
  std::vector<int> owned;  // For each of 8 rows.
};

std::vector<Padded> padded_batches() {
  return {{{0, 5}, {1, 1, 1, 1, 1, 0, 0, 0}},
          {{2, 3, 5}, {0, 0, 1, 1, 1, 0, 0, 0}},
          {{0, 5, 0, -1}, {1, 1, 1, 1, 1, 0, 0, 0}},
          {{5, 8, 0, 2}, {1, 1, 0, 0, 0, 1, 1, 1}},
          {{0, 0}, std::vector<int>(8)},
          {{0}, std::vector<int>(8)}};
}

void check_padding(const Workspace& workspace, const Tensor& out, const Tensor& lse,
                   const Padded& batch) {
  for (int row = 0; row < 8; ++row) {
    INFO("row ", row, " of ", batch.offsets.size() - 1, " sequences");
    const HostTensor values = workspace.download(out.select(0, row));
    const std::vector<double> sums = workspace.download(lse.select(0, row)).values();
    CHECK(values.count_nans() == 0);
    const bool is_owned = batch.owned[row] != 0;
    CHECK((std::ranges::count(values.values(), 0) == values.view().elements()) != is_owned);
    CHECK(std::ranges::count(sums, -HUGE_VAL) == (is_owned ? 0 : std::ssize(sums)));
  }
}

Tensor as(Workspace& workspace, Dtype dtype, const Tensor& tensor) {
  return workspace.filled(dtype, {tensor.shape().begin(), tensor.shape().end()},
                          workspace.download(tensor).values());
}

TEST_CASE("packed rows that belong to no sequence get zeros, and an lse of -inf") {
  for (const Padded& batch : padded_batches()) {
    Workspace workspace(runtime());
    std::vector<double> key_offsets;
    while (key_offsets.size() < batch.offsets.size())
      key_offsets.push_back(10.0 * static_cast<double>(key_offsets.size()));
    for (const Path path : flash_paths()) {
      INFO(name_of(path));
      FlashArgs args = packed_call(workspace, batch.offsets, key_offsets, 8, 40);
      args.lse = workspace.poisoned(Dtype::f32, {8, 4});
      args.config = config_of(path);
      flash_attention(runtime(), args);
      check_padding(workspace, args.out, args.lse, batch);
    }
  }
}

TEST_CASE("paged rows that belong to no sequence get zeros, and an lse of -inf") {
  for (const Padded& batch : padded_batches()) {
    PagedCall call(runtime(), {{8, 20}, {0, 20}, {0, 20}});
    const std::int64_t sequences = std::ssize(batch.offsets) - 1;
    call.args.block_table = call.args.block_table.slice(0, 0, sequences);
    call.args.lengths = call.args.lengths.slice(0, 0, sequences);
    call.args.query_offsets = call.workspace.filled(Dtype::i32, {sequences + 1}, batch.offsets);
    for (const int most : {0, 8}) {
      call.args.max_queries = most;
      call.run();
      check_padding(call.workspace, call.args.out, call.args.lse, batch);
      call.plan.check();
    }
  }
}

TEST_CASE("a packed sequence whose query offsets run outside q gives NaN") {
  for (const Path path : flash_paths()) {
    INFO(name_of(path));
    Workspace workspace(runtime());
    FlashArgs args = packed_call(workspace, {-1, 2, 5, 9}, {0, 10, 20, 30}, 8, 40);
    args.config = config_of(path);
    flash_attention(runtime(), args);
    const auto nans = [&](int begin, int end) {
      return workspace.download(args.out.slice(0, begin, end)).count_nans();
    };
    CHECK(nans(2, 5) == 0);
    CHECK(nans(0, 8) == args.out.slice(0, 0, 5).elements());
  }
}

TEST_CASE("paged query offsets that run outside q give NaN, and are a fault") {
  struct Case {
    std::vector<double> offsets;
    int nan_rows;  // Of 40.
  };
  for (const auto& [offsets, nan_rows] :
       {Case{{0, 38, 41, 0}, 2}, {{0, 2, 41, -1}, 38}, {{-1, 3, 40, 40}, 3}, {{0, 2, 40, 41}, 0}}) {
    PagedCall call(runtime(), {{40, 300}, {0, 300}, {0, 300}});
    call.set(call.args.query_offsets, offsets);
    for (const bool is_invariant : {false, true}) {
      call.args.batch_invariant = is_invariant;
      call.run();
      CHECK(call.nans_in_rows(0, 40) == nan_rows * 4 * 64);
      check_error(ErrorCode::invalid_argument, {"query offsets"}, [&] { call.plan.check(); });
    }
  }
}

TEST_CASE("flash attention takes offsets of 64 bits") {
  Workspace workspace(runtime());
  FlashArgs args = packed_call(workspace, {0, 3, 70}, {0, 200, 290}, 70, 290);
  const AttentionReference reference = reference_for(workspace, args);
  args.query_offsets = as(workspace, Dtype::i64, args.query_offsets);
  args.key_offsets = as(workspace, Dtype::i64, args.key_offsets);
  flash_attention(runtime(), args);
  check_accuracy(compare(workspace, args, reference));
}

TEST_CASE("paged attention takes lengths, offsets and tables of 64 bits, each on its own") {
  for (const std::vector<PagedRequest>& requests :
       {std::vector<PagedRequest>{{1, 2100}, {1, 2300, 0, 2048}},
        {{2, 2100}, {70, 90}, {1, 2300, 0, 2048}}}) {
    for (const bool shares : {false, true}) {
      PagedCall call(narrow_runtime(), requests);
      call.args.shared_prefixes = shares;
      const auto run = [&] {
        find_shared_prefixes(call.plan, call.args);
        return call.run();
      };
      const std::vector<double> narrow = run();
      for (Tensor* each : {&call.args.block_table, &call.args.lengths, &call.args.query_offsets}) {
        if (*each) *each = as(call.workspace, Dtype::i64, *each);
        CHECK(run() == narrow);
      }
      call.plan.check();
    }
  }
}

TEST_CASE("a length, page offset or page id of 64 bits is not cut to its low half") {
  constexpr double high = 0x1p32;
  for (const int which : {0, 1, 2}) {
    PagedCall call(runtime(), {{1, 10}, {1, 10}});
    const auto wide = [&](std::vector<double> values, int index) {
      values.back() += which == index ? high : 0;
      return call.workspace.filled(Dtype::i64, {std::ssize(values)}, values);
    };
    call.args.lengths = wide({10, 10}, 0);
    call.args.page_offsets = wide({0, 1, 2}, 1);
    call.args.block_table = wide({0, 1}, 2);
    call.run();
    CHECK(call.nans_in_rows(0, 1) == 0);
    CHECK(call.nans_in_rows(1, 2) == 4 * 64);
    check_error(ErrorCode::invalid_argument, {"NaN"}, [&] { call.plan.check(); });
  }
}

TEST_CASE("sinks and slopes may have the model's dtype") {
  for (const Path path : paths()) {
    Workspace workspace(runtime());
    const auto answer = [&](Dtype dtype) {
      return solve(path,
                   {.queries = 3,
                    .keys = 9,
                    .scoring = {.alibi_slopes = workspace.filled(dtype, {1}, std::array{0.375}),
                                .sinks = workspace.filled(dtype, {1}, std::array{1.5})}})
          .lse;
    };
    CHECK(answer(Dtype::bf16) == answer(Dtype::f32));
    CHECK(answer(Dtype::f16) == answer(Dtype::f32));
  }
}

}  // namespace
}  // namespace nereid::test
