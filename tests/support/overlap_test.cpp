#include "support/overlap.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "tests/operations/flash_support.hpp"

namespace nereid::test {
namespace {

std::set<const std::byte*> bytes_of(const Tensor& view) {
  std::set<const std::byte*> bytes;
  for (std::int64_t flat = 0; flat < view.elements(); ++flat) {
    std::int64_t offset = 0;
    for (std::int64_t axis = 0, rest = flat; axis < view.rank(); rest /= view.shape()[axis++])
      offset += rest % view.shape()[axis] * view.strides()[axis];
    for (int byte = 0; byte < size_of(view.dtype()); ++byte)
      bytes.insert(static_cast<std::byte*>(view.data()) + offset * size_of(view.dtype()) + byte);
  }
  return bytes;
}

TEST_CASE("random views share memory just when they have a byte in common" *
          doctest::test_suite("host")) {
  std::mt19937 random(7);
  const auto between = [&](int least, int most) {
    return std::uniform_int_distribution<std::int64_t>(least, most)(random);
  };
  const std::vector<float> memory(1000);
  const auto view = [&] {
    return Tensor(&memory[between(480, 520)], between(0, 1) == 0 ? Dtype::f16 : Dtype::f32,
                  {between(0, 4), between(1, 3), between(1, 4)},
                  {between(-40, 40), between(0, 12), between(-2, 3)});
  };
  int sharing = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Tensor one = view();
    const Tensor other = view();
    const auto first = bytes_of(one);
    const bool shares =
        std::ranges::any_of(bytes_of(other), [&](auto* byte) { return first.contains(byte); });
    REQUIRE(share_memory(one, other) == shares);
    sharing += shares ? 1 : 0;
  }
  CHECK(sharing > 300);
}

TEST_CASE("an output that overlaps an input, another output or itself is refused") {
  Workspace workspace(runtime());
  const Tensor fused = workspace.normal(Dtype::bf16, {1, 9, 12, 64});
  const auto heads = [&](int first) { return fused.slice(2, first, first + 4); };
  const auto refused = [](const auto& call) {
    check_error(ErrorCode::invalid_argument, {"overlap"}, call);
  };
  FlashArgs args = random_call(workspace, 1, 9, 9);
  args.q = heads(0);
  args.out = heads(4);
  flash_attention(runtime(), args);
  args.out = heads(3);
  refused([&] { flash_attention(runtime(), args); });
  args.out = Tensor(heads(4).data(), Dtype::bf16, {1, 9, 4, 64}, {0, 64, 64, 1});
  refused([&] { flash_attention(runtime(), args); });
  args.out = heads(4);
  args.lse = Tensor(heads(5).data(), Dtype::f32, {1, 4, 9});
  refused([&] { flash_attention(runtime(), args); });

  const Tensor positions = workspace.filled(Dtype::i32, {9}, std::array{1.0});
  refused([&] { rope(runtime(), {.q = heads(0), .k = heads(3), .positions = positions}); });
  refused([&] { rope(runtime(), {.q = heads(0), .positions = positions, .q_out = heads(1)}); });

  const Tensor lse = workspace.normal(Dtype::f32, {1, 4, 9});
  const std::array<AttentionResult, 2> parts = {{{heads(0), lse}, {heads(4), lse}}};
  refused([&] { merge(runtime(), {parts, {heads(6)}}); });
}

}  // namespace
}  // namespace nereid::test
