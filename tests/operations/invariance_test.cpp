// Under `batch_invariant`, a token's bits do not depend on the chunk that it comes in.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "jit/nvrtc.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/paged/operation.hpp"
#include "operations/trials/reference.hpp"
#include "tests/operations/paged_support.hpp"

namespace nereid::test {
namespace {

constexpr int heads = 2;
constexpr int dim = 32;
constexpr int page_size = 16;

/// The last `tokens` tokens of one sequence. Each chunk of them can stand as a sequence of its own,
/// over the same pages.
class Prompt {
 public:
  /// `outlier` multiplies one channel of a few queries, and another of a few keys.
  Prompt(Dtype dtype, Dtype kv_dtype, int length, int tokens, double outlier = 1)
      : length_(length),
        tokens_(tokens),
        pages_(hw::ceil_div(length, page_size)),
        plan_(narrow_runtime(), {dtype, heads, 1, dim, page_size, kv_dtype}) {
    // Keys of all sizes move each row's running max at other tiles. Some queries are so large that
    // theirs is subtracted exactly, and a run of them is small enough for the soft cap's cubic.
    args.q = drawn(dtype, {tokens, heads, dim}, [&](int row, int column) {
      if (column == 0 && row % 50 == 7) return outlier;
      return row / 48 == 2 ? 0.1 : std::array{1.0, 2.0, 0.5, 1.0, 3.0, 1.0, 30.0}.at(row % 7);
    });
    const Workspace::Shape pool = {pages_, 1, page_size, dim};
    args.cache.k = drawn(kv_dtype, pool, [&](int key, int column) {
      if (column == 1 && key % 90 == 5) return outlier;
      return key % 61 == 0 ? 5.0 : 1.0 + key % 3;
    });
    args.cache.v =
        drawn(kv_dtype, pool, [](int key, int /*column*/) { return key % 11 == 0 ? 30.0 : 2.0; });
    args.out = workspace.poisoned(usual_out_dtype(dtype), {tokens, heads, dim});
    args.lse = workspace.poisoned(Dtype::f32, {tokens, heads});
    args.batch_invariant = true;
  }

  void check_on_every_loop() {
    for (const Path path : flash_paths()) {
      INFO(name_of(path));
      args.config = config_of(path);
      const std::vector whole = bits_in_chunks_of(tokens_);
      check_accuracy(compare(workspace, args, reference_for(workspace, args)));
      for (const int chunk : {37, 5, 1}) {
        INFO("chunks of ", chunk);
        const std::vector cut = bits_in_chunks_of(chunk);
        CHECK(std::ranges::mismatch(whole, cut).in1 - whole.begin() == whole.size());
      }
    }
  }

  Workspace workspace{narrow_runtime()};
  PagedArgs args;

 private:
  Tensor drawn(Dtype dtype, const Workspace::Shape& shape,
               const std::function<double(int row, int column)>& size) {
    std::vector<double> values = workspace.download(workspace.normal(Dtype::f32, shape)).values();
    for (int i = 0; i < std::ssize(values); ++i) values[i] *= size(i / dim, i % dim);
    return workspace.filled(dtype, shape, values);
  }

  /// Chunks of one token go as plain decode steps, with no offsets.
  std::vector<std::uint64_t> bits_in_chunks_of(int chunk) {
    std::vector<double> offsets = {0};
    std::vector<double> lengths;
    for (int end = chunk; end < tokens_ + chunk; end += chunk) {
      offsets.push_back(std::min(end, tokens_));
      lengths.push_back(length_ - tokens_ + offsets.back());
    }
    std::vector<double> table(pages_);
    std::iota(table.begin(), table.end(), 0);
    const auto chunks = std::ssize(lengths);
    args.block_table = workspace.filled(Dtype::i32, {chunks, pages_}, table);
    args.lengths = workspace.filled(Dtype::i32, {chunks}, lengths);
    args.query_offsets =
        chunk == 1 ? Tensor() : workspace.filled(Dtype::i32, {chunks + 1}, offsets);
    args.max_queries = chunk;
    workspace.poison(args.out);
    paged_attention(plan_, args);
    std::vector<std::uint64_t> bits;
    for (const Tensor& result : {args.out, args.lse}) {
      for (const double value : workspace.download(result).values())
        bits.push_back(std::bit_cast<std::uint64_t>(value));
    }
    plan_.check();
    return bits;
  }

  int length_;
  int tokens_;
  int pages_;
  PagedPlan plan_;
};

TEST_CASE("invariance: bf16") { Prompt(Dtype::bf16, Dtype::bf16, 400, 140).check_on_every_loop(); }

TEST_CASE("invariance: f16 over an e4m3 cache, with a window and a soft cap") {
  Prompt prompt(Dtype::f16, Dtype::e4m3, 530, 80);
  prompt.args.scoring = {.soft_cap = 30, .window = {.left = 300}};
  prompt.check_on_every_loop();
}

TEST_CASE("invariance: bf16 over an i8 cache, with ALiBi, a bias and sinks") {
  Prompt prompt(Dtype::bf16, Dtype::i8, 300, 80);
  Workspace& workspace = prompt.workspace;
  prompt.args.scoring = {.alibi_slopes = workspace.filled(Dtype::f32, {2}, std::array{0.3, 0.01}),
                         .bias = workspace.normal(Dtype::f32, {1, heads, 1, 300}),
                         .sinks = workspace.normal(Dtype::f32, {heads}, 10)};
  prompt.check_on_every_loop();
}

TEST_CASE("invariance: f32, with scores that take the slower product") {
  Prompt prompt(Dtype::f32, Dtype::f32, 300, 80, 1e4);
  prompt.args.scoring.window.left = 100;
  prompt.check_on_every_loop();
}

TEST_CASE("invariance: f32, over enough keys for its compensated sums") {
  Prompt prompt(Dtype::f32, Dtype::f32, 4229, 10);
  prompt.args.scoring.window.left = 4096;
  prompt.check_on_every_loop();
}

TEST_CASE("invariance: the compiler fuses nothing in such a kernel" * doctest::test_suite("host")) {
  const Chip chip = Chip::named("sm_90a");
  const autotune::Operation& paged = paged_kernel().operation();
  const PagedShape shape = {.q_heads = 2, .kv_heads = 1, .head_dim = 64, .batch_invariant = true};
  const std::vector<Key> keys = paged_keys(shape, {1, 1});
  const auto fuses = [&](const Key& key) {
    const jit::KernelSpec spec = paged.spec(key, paged.default_config(key, chip), chip);
    return std::ranges::count(jit::Nvrtc(chip, "", 0).recipe(spec).flags, "--fmad=false") == 0;
  };
  CHECK(fuses(keys.front()));
  CHECK(!fuses(keys.back()));
}

}  // namespace
}  // namespace nereid::test
