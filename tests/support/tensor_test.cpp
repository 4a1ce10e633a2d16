// Views, and the buffers that own memory for them.
#include <array>
#include <limits>
#include <random>
#include <vector>

#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using Numbers = std::vector<std::int64_t>;

Numbers numbers(std::span<const std::int64_t> span) { return {span.begin(), span.end()}; }

const void* element(const Tensor& tensor, const Numbers& index) {
  REQUIRE(tensor.rank() == std::ssize(index));
  const auto* at = static_cast<const std::byte*>(tensor.data());
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    REQUIRE(index[axis] < tensor.size(axis));
    at += index[axis] * tensor.stride(axis) * size_of(tensor.dtype());
  }
  return at;
}

void check_refused(std::string_view cause, const std::function<Tensor()>& make) {
  check_error(ErrorCode::invalid_argument, {cause}, [&] { make(); });
}

TEST_CASE("buffer: it starts as zeros, rounds what is written, and is shared by its copies") {
  Buffer buffer(runtime(), Dtype::bf16, {2, 2});
  CHECK(buffer.read() == std::vector<double>(4, 0));
  const Buffer copy = buffer;
  buffer.write(std::vector<double>{1, -2.5, 257, 259});
  CHECK(copy.read() == std::vector<double>{1, -2.5, 256, 260});
  CHECK(Buffer(runtime(), Dtype::f32, {3, 0}).read().empty());
}

TEST_CASE("buffer: values that do not fit are refused, and nothing is written") {
  Buffer buffer(runtime(), Dtype::i32, {2});
  check_error(ErrorCode::invalid_argument, {"holds 2 values, not 3"},
              [&] { buffer.write(std::vector<double>{1, 2, 3}); });
  check_error(ErrorCode::invalid_argument, {"32-bit integer"},
              [&] { buffer.write(std::vector<double>{1, 0x1p31}); });
  CHECK(buffer.read() == std::vector<double>{0, 0});
}

TEST_CASE("buffer: an integer is rounded before it is held against its range") {
  Buffer buffer(runtime(), Dtype::i8, {2});
  buffer.write(std::vector<double>{-128.4, 127.4});
  CHECK(buffer.read() == std::vector<double>{-128, 127});
  check_error(ErrorCode::invalid_argument, {"127.6 does not fit"},
              [&] { buffer.write(std::vector<double>{0, 127.6}); });
}

TEST_SUITE_BEGIN("host");

TEST_CASE("tensor: with no strides it is dense, and with no shape it is absent") {
  const Tensor dense(nullptr, Dtype::f16, {2, 3, 4});
  CHECK(numbers(dense.strides()) == Numbers{12, 4, 1});
  CHECK(dense.elements() == 24);
  CHECK(Tensor(nullptr, Dtype::f16, {2, 0, 4}).elements() == 0);
  CHECK(!Tensor());
  CHECK(Tensor().elements() == 0);
}

TEST_CASE("tensor: an element stays where it is through any chain of views") {
  std::array<float, 360> memory{};
  std::mt19937 random(1);
  const auto below = [&](std::int64_t end) { return static_cast<int>(random() % end); };
  for (int chain = 0; chain < 200; ++chain) {
    Tensor view(memory.data(), Dtype::f32, {3, 4, 5, 6});
    Numbers index = {below(3), below(4), below(5), below(6)};
    const void* place = &memory.at(((index[0] * 4 + index[1]) * 5 + index[2]) * 6 + index[3]);
    for (int step = 0; step < 8; ++step) {
      const int axis = below(view.rank());
      const int kind = below(4);
      if (kind == 0 && view.rank() > 1) {
        view = view.select(axis, index[axis]);
        index.erase(index.begin() + axis);
      } else if (kind == 1 && view.rank() < Tensor::max_rank) {
        const int added = below(view.rank() + 1);
        view = view.unsqueeze(added);
        index.insert(index.begin() + added, 0);
      } else if (kind == 2) {
        view = view.transpose(0, axis);
        std::swap(index[0], index[axis]);
      } else {
        const int begin = below(index[axis] + 1);
        view = view.slice(axis, begin, view.size(axis) - below(view.size(axis) - index[axis]));
        index[axis] -= begin;
      }
      REQUIRE(element(view, index) == place);
    }
  }
}

TEST_CASE("tensor: a wrong shape or view is refused") {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  check_refused("1 to 5 axes, not 6",
                [] { return Tensor(nullptr, Dtype::f16, {1, 1, 1, 1, 1, 1}); });
  check_refused("negative size", [] { return Tensor(nullptr, Dtype::f16, {2, -1}); });
  check_refused("differ in length", [] { return Tensor(nullptr, Dtype::f16, {2, 2}, {1}); });
  check_refused("2^56", [] { return Tensor(nullptr, Dtype::f16, {huge, huge}); });
  check_refused("2^56", [] { return Tensor(nullptr, Dtype::f16, {huge}, {-huge}); });
  check_refused("2^56", [] { return Tensor(nullptr, Dtype::f16, {1 << 24}, {huge >> 8}); });
  check_refused("2^56",
                [] { return Tensor(nullptr, Dtype::f16, {1 << 20, 1 << 20, 1 << 16}, {0, 0, 0}); });
  check_refused("2^56",
                [] { return Tensor(nullptr, Dtype::f16, {1 << 22, 1 << 22, 1 << 20}, {0, 0, 0}); });
  CHECK(Tensor(nullptr, Dtype::f16, {huge, 2}, {-1, huge}).stride(1) == huge);

  const Tensor tensor(nullptr, Dtype::f16, {2, 3});
  check_refused("axis 2 is not among", [&] { return tensor.transpose(0, 2); });
  check_refused("axis -1 is not among", [&] { return tensor.unsqueeze(-1); });
  check_refused("slice 1 to 4 is outside axis 1", [&] { return tensor.slice(1, 1, 4); });
  check_refused("index 2 is outside axis 0", [&] { return tensor.select(0, 2); });
  check_refused("is outside axis 0",
                [&] { return tensor.select(0, std::numeric_limits<std::int64_t>::max()); });
  check_refused("two axes or more", [&] { return tensor.select(0, 0).select(0, 0); });
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
