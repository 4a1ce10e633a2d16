// Random shapes, views and features against float64. `--rand-seed=N` draws other ones, and
// `CALLS_PER_KERNEL=N` more calls. Each shape class is a subcase, named by its number.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "operations/attention/shape_class.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

/// Draws a kernel's shape class once, then any number of calls of that class.
class RandomCalls {
 public:
  RandomCalls(int number, bool paged)
      : random_(doctest::getContextOptions()->rand_seed * 1000 + number * 2 + (paged ? 1 : 0)) {
    dtype_ =
        std::array{Dtype::bf16, Dtype::f16, Dtype::e4m3, Dtype::f32, Dtype::bf16}.at(number % 5);
    kv_dtype_ = paged && size_of(dtype_) == 2 && one_in(2)
                    ? std::array{Dtype::e4m3, Dtype::i8}.at(number % 2)
                    : dtype_;
    head_dim_ = one_in(2) ? 8 * between(1, 32)
                          : among({64, 128, 192, 256, size_of(dtype_) == 2 ? 512 : 96});
    value_dim_ = one_in(4) ? 8 * between(1, size_of(dtype_) == 2 ? 48 : 32) : head_dim_;
    group_ = among({1, 2, 3, 4, 5, 7, 8, 12, 20});
    odd_views_ = one_in(4);
    std::ranges::generate(features_, [&] { return one_in(3); });
  }

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool one_in(int chances) { return between(1, chances) == 1; }
  int among(std::initializer_list<int> values) { return values.begin()[random_() % values.size()]; }

  [[nodiscard]] std::string describe() const {
    return fmt::format("{}/{} dims {}/{} group {} odd {} features {}", dtype_, kv_dtype_, head_dim_,
                       value_dim_, group_, odd_views_, features_);
  }
  [[nodiscard]] bool suits_tma() const {
    return !odd_views_ && (head_dim_ | value_dim_) * size_of(kv_dtype_) % 16 == 0;
  }
  [[nodiscard]] Dtype dtype() const { return dtype_; }

  void check_flash(Runtime& runtime, const Config* config, bool causal, bool packed) {
    Workspace workspace(runtime);
    const int batch = between(1, 3);
    const int kv_heads = between(1, 2);
    const int heads = kv_heads * group_;
    std::vector<double> query_starts = {0};
    std::vector<double> key_starts = {0};
    const int queries = between(1, 10 + 300 / heads);
    const int keys = between(1, 300);
    for (int sequence = 0; sequence < batch; ++sequence) {
      query_starts.push_back(query_starts.back() + between(sequence == 0 ? 1 : 0, queries));
      key_starts.push_back(key_starts.back() + between(0, keys));
    }
    const auto axes = [&](const std::vector<double>& starts, int tokens, int count, int dim) {
      return packed ? Workspace::Shape{static_cast<int>(starts.back()), count, dim}
                    : Workspace::Shape{batch, tokens, count, dim};
    };
    FlashArgs args = {.q = input(workspace, dtype_, axes(query_starts, queries, heads, head_dim_)),
                      .k = input(workspace, dtype_, axes(key_starts, keys, kv_heads, head_dim_)),
                      .v = input(workspace, dtype_, axes(key_starts, keys, kv_heads, value_dim_)),
                      .out = output(workspace, axes(query_starts, queries, heads, value_dim_)),
                      .causal = causal,
                      .scoring = scoring(workspace, {batch, heads, queries, keys}),
                      .scales = scales(workspace, batch, kv_heads),
                      .config = config};
    args.lse = workspace.poisoned(Dtype::f32, packed ? Workspace::Shape{args.q.size(0), heads}
                                                     : Workspace::Shape{batch, heads, queries});
    if (packed) {
      args.query_offsets = workspace.filled(Dtype::i32, {batch + 1}, query_starts);
      args.key_offsets = workspace.filled(Dtype::i32, {batch + 1}, key_starts);
    }
    INFO(fmt::format("q {} {} k {} {}", args.q.shape(), args.q.strides(), args.k.shape(),
                     args.k.strides()));
    flash_attention(runtime, args);
    check_outputs(workspace, args);
  }

  void check_paged(Runtime& runtime, const Config* config, int page_size, bool ragged,
                   bool causal) {
    Workspace workspace(runtime);
    const int batch = between(1, 5);
    const int kv_heads = between(1, 2);
    const int heads = kv_heads * group_;
    const int longest = between(1, 600);
    const int width = hw::ceil_div(longest, page_size);
    std::vector<double> lengths(batch);
    std::ranges::generate(lengths, [&] { return between(0, longest); });
    std::vector<double> table(static_cast<std::size_t>(batch) * width);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, random_);
    std::vector<double> starts = {0};
    int most_queries = 1;
    for (int sequence = 0; sequence < batch; ++sequence) {
      const int queries =
          ragged ? among({1, sequence == 0 ? 2 : 0, between(1, 8), between(1, 10 + 300 / heads)})
                 : 1;
      most_queries = std::max(most_queries, queries);
      starts.push_back(starts.back() + queries);
    }
    const auto queries = static_cast<int>(starts.back());
    PagedArgs args = {
        .q = input(workspace, dtype_, {queries, heads, head_dim_}),
        .cache = {input(workspace, kv_dtype_, {std::ssize(table), kv_heads, page_size, head_dim_}),
                  input(workspace, kv_dtype_,
                        {std::ssize(table), kv_heads, page_size, value_dim_})},
        .block_table = workspace.filled(Dtype::i32, {batch, width}, table),
        .lengths = workspace.filled(Dtype::i32, {batch}, lengths),
        .out = output(workspace, {queries, heads, value_dim_}),
        .lse = workspace.poisoned(Dtype::f32, {queries, heads}),
        .scoring = scoring(workspace, {batch, heads, most_queries, longest}),
        .scales = scales(workspace, batch, kv_heads),
        .causal = causal,
        .config = config};
    if (ragged) args.query_offsets = workspace.filled(Dtype::i32, {batch + 1}, starts);
    if (one_in(2)) {
      std::vector<double> offsets = {0};
      for (const double length : lengths)
        offsets.push_back(offsets.back() + std::ceil(length / page_size));
      args.block_table = workspace.filled(Dtype::i32, {std::ssize(table)}, table);
      args.page_offsets = workspace.filled(Dtype::i32, {batch + 1}, offsets);
    }
    INFO(fmt::format("queries {} lengths {} pool {} {}", starts, lengths, args.cache.k.shape(),
                     args.cache.k.strides()));
    args.max_queries = one_in(4) ? 1 : 0;
    PagedPlan plan(runtime, {dtype_, heads, kv_heads, head_dim_, page_size, kv_dtype_, value_dim_});
    paged_attention(plan, args);
    check_outputs(workspace, args);
    plan.check();
  }

 private:
  enum Feature : std::uint8_t { window, soft_cap, alibi, sinks, bias, mask };

  /// A view with its two innermost row axes perhaps swapped, cut from wider rows. An odd one is
  /// also misaligned, and may skip elements or run backwards.
  template <class Allocate>
  Tensor view(Workspace::Shape shape, Allocate allocate) {
    const int last = static_cast<int>(shape.size()) - 1;
    const std::int64_t width = shape.back();
    const int step = odd_views_ ? among({1, 2, -1}) : 1;
    const int margin = odd_views_ ? 1 : among({0, 16});
    const bool swapped = one_in(2);
    if (swapped) std::swap(shape[last - 1], shape[last - 2]);
    shape.back() = margin + width * std::abs(step);
    const Tensor whole = allocate(shape);
    shape.back() = width;
    Workspace::Shape strides(whole.strides().begin(), whole.strides().end());
    strides.back() = step;
    const std::int64_t first = step > 0 ? margin : width;
    const Tensor rows(whole.slice(last, first, first + 1).data(), whole.dtype(), shape, strides);
    return swapped ? rows.transpose(last - 1, last - 2) : rows;
  }

  Tensor input(Workspace& workspace, Dtype dtype, const Workspace::Shape& shape) {
    const double deviation = dtype == Dtype::i8 ? 4 : among({1, 1, 2});
    return view(shape, [&](const Workspace::Shape& whole) {
      return workspace.normal(dtype, whole, deviation);
    });
  }

  Tensor output(Workspace& workspace, const Workspace::Shape& shape) {
    return view(shape, [&](const Workspace::Shape& whole) {
      return around_output_ = workspace.poisoned(usual_out_dtype(dtype_), whole);
    });
  }

  template <class Args>
  void check_outputs(const Workspace& workspace, const Args& args) {
    check_accuracy(compare(workspace, args, reference_for(workspace, args)));
    CHECK(workspace.download(around_output_).count_nans() ==
          around_output_.elements() - args.out.elements());
  }

  Workspace::Shape broadcasting(Workspace::Shape shape) {
    for (std::int64_t& size : shape) size = one_in(3) ? 1 : size;
    return shape;
  }

  Scoring scoring(Workspace& workspace, const Workspace::Shape& scores) {
    Scoring chosen;
    if (features_[window]) chosen.window = {between(0, 200), between(0, 40)};
    if (features_[soft_cap]) chosen.soft_cap = among({2, 30});
    if (features_[alibi])
      chosen.alibi_slopes = workspace.filled(Dtype::f32, broadcasting({scores[0], scores[1]}),
                                             std::array{0.5, 0.01, 0.06});
    if (features_[sinks]) chosen.sinks = workspace.normal(Dtype::f32, {scores[1]}, 3);
    if (features_[bias])
      chosen.bias = workspace.normal(usual_out_dtype(dtype_), broadcasting(scores));
    if (features_[mask])
      chosen.mask = workspace.filled(Dtype::boolean, broadcasting(scores),
                                     std::array{1.0, 0.0, 1.0, 1.0, 0.0});
    return chosen;
  }

  Scales scales(Workspace& workspace, int batch, int kv_heads) {
    const auto of = [&](Dtype dtype) {
      return size_of(dtype) == 1 && !one_in(4)
                 ? workspace.filled(Dtype::f32, broadcasting({batch, kv_heads}),
                                    std::array{0.6, 1.2, 0.9})
                 : Tensor();
    };
    return {of(dtype_), of(kv_dtype_), of(kv_dtype_)};
  }

  std::mt19937 random_;
  Dtype dtype_;
  Dtype kv_dtype_;
  int head_dim_;
  int value_dim_;
  int group_;
  bool odd_views_;
  std::array<bool, 6> features_{};
  Tensor around_output_;
};

void check_flash_classes(int first, int end) {
  for_each_class(first, end, [](int number) {
    RandomCalls calls(number, false);
    const bool causal = calls.one_in(2);
    const bool packed = calls.one_in(2);
    for (const Path path : flash_paths()) {
      if (path == Path::hopper && !calls.suits_tma() && calls.dtype() != Dtype::f32) continue;
      INFO(fmt::format("class {} on {}: {} causal {} packed {}", number, name_of(path),
                       calls.describe(), causal, packed));
      for_each_call(
          [&](Runtime& each) { calls.check_flash(each, config_of(path), causal, packed); });
    }
  });
}

TEST_CASE("flash attention matches float64 on random calls") { check_flash_classes(0, 10); }

TEST_CASE("flash attention matches float64 on more random calls") { check_flash_classes(10, 20); }

void check_paged_classes(int first, int end, bool ragged) {
  for_each_class(first, end, [&](int number) {
    RandomCalls calls(number, true);
    const int page_size = calls.among({1, 3, 8, 16, 16, 24, 64, 256});
    const bool causal = !calls.one_in(4);
    for (const Path path : paged_paths()) {
      if (path == Path::paged_tma && !calls.suits_tma()) continue;
      INFO(fmt::format("class {} on {}: {} page size {} causal {}", number, name_of(path),
                       calls.describe(), page_size, causal));
      for_each_call([&](Runtime& each) {
        calls.check_paged(each, config_of(path), page_size, ragged, causal);
      });
    }
  });
}

TEST_CASE("paged attention matches float64 on random decode steps") {
  check_paged_classes(0, 10, false);
}

TEST_CASE("paged attention matches float64 on random ragged batches") {
  check_paged_classes(10, 18, true);
}

TEST_CASE("paged attention matches float64 on more random ragged batches") {
  check_paged_classes(18, 25, true);
}

}  // namespace
}  // namespace nereid::test
