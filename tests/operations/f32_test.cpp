// The tensor cores have no float32, so each loop builds it from narrower types.
#include <bit>
#include <cmath>
#include <functional>

#include "operations/trials/reference.hpp"
#include "tests/operations/attention_support.hpp"

namespace nereid::test {
namespace {

constexpr int queries = 40;
constexpr int keys = 150;
constexpr int head_dim = 64;

/// Gives what each element is multiplied by.
using Sizes = std::function<double(int token, int column)>;

Sizes all(double size) {
  return [=](int /*token*/, int /*column*/) { return size; };
}

Tensor sized(Workspace& workspace, int tokens, const Sizes& sizes) {
  const Workspace::Shape shape = {1, tokens, 1, head_dim};
  std::vector<double> values = workspace.download(workspace.normal(Dtype::f32, shape)).values();
  for (int i = 0; i < tokens * head_dim; ++i) values[i] *= sizes(i / head_dim, i % head_dim);
  return workspace.filled(Dtype::f32, shape, values);
}

FlashArgs call_with(Workspace& workspace, const Sizes& q, const Sizes& k, const Sizes& v) {
  return {.q = sized(workspace, queries, q),
          .k = sized(workspace, keys, k),
          .v = sized(workspace, keys, v),
          .out = workspace.poisoned(Dtype::f32, {1, queries, 1, head_dim})};
}

void check_on_every_path(Workspace& workspace, FlashArgs args) {
  const AttentionReference reference = reference_for(workspace, args);
  for (const Path path : flash_paths()) {
    INFO(name_of(path));
    args.config = config_of(path);
    workspace.poison(args.out);
    flash_attention(runtime(), args);
    check_accuracy(compare(workspace, args, reference));
  }
}

TEST_CASE("f32 shows a NaN whose bits are all ones, as the GPU's own are") {
  for (const double nan : {std::bit_cast<double>(~0ULL >> 1), std::bit_cast<double>(~0ULL)}) {
    const auto last_is_nan = [=](int key) { return key == 2 ? nan : 1; };
    for (const Path path : paths()) {
      INFO(name_of(path));
      CHECK(std::isnan(solve(path, {.dtype = Dtype::f32, .keys = 3, .q = nan}).out[0]));
      // Scores this large take the more precise product.
      const Answer seen_by_last =
          solve(path, {.dtype = Dtype::f32, .queries = 3, .keys = 3, .q = 100, .k = last_is_nan});
      CHECK(seen_by_last.out[1] == doctest::Approx(1.5));
      CHECK(std::isnan(seen_by_last.out[2]));
    }
  }
}

TEST_CASE("f32 keeps its accuracy where attention is sharp") {
  for (const int width : {8, 128}) {
    for (const double deviation : {1.5, 2.0, 3.0, 5.0, 10.0}) {
      INFO("head dim ", width, ", deviation ", deviation);
      Workspace workspace(runtime());
      check_on_every_path(workspace,
                          {.q = workspace.normal(Dtype::f32, {1, 128, 1, width}, deviation),
                           .k = workspace.normal(Dtype::f32, {1, 512, 1, width}, deviation),
                           .v = workspace.normal(Dtype::f32, {1, 512, 1, width}),
                           .out = workspace.poisoned(Dtype::f32, {1, 128, 1, width})});
    }
  }
}

TEST_CASE("f32 keeps its accuracy far outside f16's range") {
  Workspace workspace(runtime());
  for (const double size : {1e-25, 1e-6, 1e6, 1e25}) {
    INFO(size);
    check_on_every_path(workspace, call_with(workspace, all(size), all(1 / size), all(size)));
  }
}

TEST_CASE("f32 keeps its accuracy for outputs down to 1e-30") {
  Workspace workspace(runtime());
  check_on_every_path(workspace, call_with(workspace, all(1), all(1), all(3e-30)));
}

TEST_CASE("f32 keeps its accuracy where the columns of the values differ widely in size") {
  Workspace workspace(runtime());
  const Sizes falling = [](int /*token*/, int column) { return std::ldexp(1, -column); };
  check_on_every_path(workspace, call_with(workspace, all(1), all(1), falling));
}

TEST_CASE("f32 on mma.sync keeps a value that is 1e-12 of its row's largest") {
  Workspace workspace(runtime());
  const auto row = [&] {
    return workspace.filled(Dtype::f32, {1, 1, 1, head_dim}, std::array{1.0, 1.2e-12});
  };
  const Config mma_sync = {.constants = {{"USE_WGMMA", 0}}};
  const Tensor out = workspace.poisoned(Dtype::f32, {1, 1, 1, head_dim});
  flash_attention(runtime(), {.q = row(), .k = row(), .v = row(), .out = out, .config = &mma_sync});
  CHECK(workspace.download(out).values()[1] / 1.2e-12 == doctest::Approx(1).epsilon(1e-6));
}

TEST_CASE("f32 keeps its accuracy where a huge column of q meets a tiny one of k") {
  Workspace workspace(runtime());
  for (const double size : {1e2, 1e4, 1e6, 1e9, 1e20}) {
    INFO(size);
    const Sizes q = [=](int /*token*/, int column) { return column == 5 ? size : 1; };
    const Sizes k = [=](int /*token*/, int column) { return column == 5 ? 1 / size : 1; };
    check_on_every_path(workspace, call_with(workspace, q, k, all(1)));
    check_on_every_path(workspace, call_with(workspace, k, q, all(1)));
  }
}

TEST_CASE("f32 keeps its accuracy where all small elements of a key round the same way") {
  Workspace workspace(runtime());
  std::vector<double> query(head_dim, 1.99);
  query[0] = 0;
  for (int exponent = 14; exponent <= 22; ++exponent) {
    INFO(exponent);
    // Beside the first element, the others are just too small for two f16 parts.
    std::vector<double> two_keys(head_dim, std::ldexp(0.49, exponent - 38));
    two_keys.resize(2UL * head_dim, -two_keys[0]);
    two_keys[0] = two_keys[head_dim] = std::ldexp(1, exponent);
    FlashArgs args = call_with(workspace, all(1), all(1), all(1));
    args.q = workspace.filled(Dtype::f32, {1, queries, 1, head_dim}, query);
    args.k = workspace.filled(Dtype::f32, {1, keys, 1, head_dim}, two_keys);
    check_on_every_path(workspace, args);
  }
}

TEST_CASE("in f32, huge hidden keys and values cost their neighbours nothing") {
  Workspace workspace(runtime());
  const Sizes every_third = [](int token, int /*column*/) { return token % 3 == 0 ? 1e30 : 1; };
  FlashArgs args = call_with(workspace, all(1), every_third, every_third);
  args.scoring.mask = workspace.filled(Dtype::boolean, {1, 1, 1, keys}, std::array{0.0, 1.0, 1.0});
  check_on_every_path(workspace, args);
}

TEST_CASE("in f32, a tiny probability of a huge value counts in full") {
  Workspace workspace(runtime());
  const Sizes every_third = [](int token, int /*column*/) { return token % 3 == 0 ? 1e9 : 1; };
  FlashArgs args = call_with(workspace, all(1), all(1), every_third);
  args.scoring.bias = workspace.filled(Dtype::f32, {1, 1, 1, keys}, std::array{-20.0, 0.0, 0.0});
  check_on_every_path(workspace, args);
}

TEST_CASE("in f32, thousands of tiny probabilities count in full beside a dominant one") {
  constexpr int many = 16384;
  constexpr int width = 128;
  Workspace workspace(runtime());
  const auto drawn = [&](int tokens, const std::function<double(int, int, double)>& change) {
    const Workspace::Shape shape = {1, tokens, 1, width};
    std::vector<double> values = workspace.download(workspace.normal(Dtype::f32, shape)).values();
    for (int i = 0; i < tokens * width; ++i) values[i] = change(i / width, i % width, values[i]);
    return workspace.filled(Dtype::f32, shape, values);
  };
  const Tensor q = drawn(128, [](int, int column, double x) { return column == 0 ? 8 : x; });
  for (const auto& [top, share] : {std::pair(24.0, 0.01), {31.0, 1.0}}) {
    const auto key = [&](int token, int column, double x) {
      if (column != 0) return x;
      return token == many - 1 ? top : 0;
    };
    const auto value = [&](int token, int, double x) {
      return (x + 1) * (token == many - 1 ? share : 1);
    };
    FlashArgs args = {.q = q,
                      .k = drawn(many, key),
                      .v = drawn(many, value),
                      .out = workspace.poisoned(Dtype::f32, {1, 128, 1, width})};
    const AttentionReference reference = reference_for(workspace, args);
    for (const Path path : flash_paths()) {
      INFO(name_of(path), " under a key of ", top);
      Config whole = *config_of(path);
      whole.constants["SPLITS_KEYS"] = 0;
      args.config = &whole;
      flash_attention(runtime(), args);
      CHECK(compare(workspace, args, reference).error < 2e-6);
    }
  }
}

TEST_CASE("f32 keeps its accuracy where a channel of q and k has a large bias") {
  Workspace workspace(runtime());
  const auto biased = [&](const Tensor& tensor, double bias) {
    std::vector<double> values = workspace.download(tensor).values();
    for (std::size_t i = 5; i < values.size(); i += head_dim) values[i] += bias;
    return workspace.filled(Dtype::f32, {1, tensor.size(1), 1, head_dim}, values);
  };
  for (const double bias : {520.0, 3000.0}) {
    FlashArgs args = call_with(workspace, all(1), all(1), all(1));
    args.q = biased(args.q, bias);
    args.k = biased(args.k, bias / 2);
    check_on_every_path(workspace, args);
  }
}

}  // namespace
}  // namespace nereid::test
