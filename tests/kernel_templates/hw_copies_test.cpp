// cp.async and TMA move the bytes that PTX says they do.
#include <algorithm>
#include <array>
#include <vector>

#include "tests/kernel_templates/probe.hpp"
#include "tests/kernels/copies.h"

namespace nereid::test {
namespace {

using hw::u32;
using Index = std::array<int, 4>;

SmallCopyData numbered_chunks() {
  SmallCopyData data{};
  u32 next = 100;
  for (auto& group : data.source) {
    for (auto& chunk : group) std::ranges::generate(chunk.at, [&] { return next++; });
  }
  return data;
}

TEST_CASE("hw: cp.async copies group by group, and writes zeros where it may not read") {
  SmallCopyData data = numbered_chunks();
  data.invalid = 0x80010006;
  run_probe({"ampere.cuh", "small_copies"}, data);
  for (int group = 0; group < 2; ++group) {
    for (u32 lane = 0; lane < 32; ++lane) {
      const bool valid = ((data.invalid >> lane) & 1) == 0;
      const SmallCopyData::Chunk expected =
          valid ? data.source[group][lane] : SmallCopyData::Chunk{};
      CHECK_MESSAGE(std::ranges::equal(data.arrived[group][lane].at, expected.at), "lane ", lane);
    }
  }
}

TEST_CASE("interpreter: a cp.async that is not waited for gives poison" *
          doctest::test_suite("host")) {
  SmallCopyData data = numbered_chunks();
  data.reads_too_early = true;
  run_probe({"ampere.cuh", "small_copies"}, data, interpreter());
  CHECK(data.arrived[0][5].at[0] == data.source[0][5].at[0]);
  CHECK(data.arrived[1][5].at[0] == 0xffffffff);
}

/// A box of 2 x 4 x 2 lines from a tensor with padded rows, whose middle axes are transposed.
class BoxCopy {
 public:
  BoxCopy(Dtype dtype, const Index& index)
      : dtype_(dtype), element_(size_of(dtype)), index_(index) {
    for (std::size_t i = 0; i < sizeof data_.source; ++i) data_.source[i] = 1 + i % 251;
    std::ranges::copy(index, data_.index);
  }

  std::vector<int> run(Runtime& owner, bool reads_too_early) {
    data_.reads_too_early = reads_too_early;
    const auto describe = [&](const jit::Device& device, hw::TensorMap& map, const void* source) {
      map = std::bit_cast<hw::TensorMap>(
          device.describe_for_tma(tensor(source), {2, 4, 2, 128 / element_}));
    };
    run_probe({.file = "hopper.cuh", .kernel = "box_copy", .describe = describe}, data_, owner);
    return {std::begin(data_.arrived), std::end(data_.arrived)};
  }

  [[nodiscard]] std::vector<int> expected() const {
    std::vector<int> bytes(sizeof data_.arrived);
    const Tensor source = tensor(data_.source);
    for (int line = 0; line < BoxCopyData::lines; ++line) {
      for (int byte = 0; byte < 128; ++byte) {
        const Index step = {line / 8, line / 2 % 4, line % 2, byte / element_};
        bool inside = true;
        std::int64_t offset = byte % element_;
        for (int axis = 0; axis < 4; ++axis) {
          const int at = index_[axis] + step[axis];
          inside = inside && at >= 0 && at < source.size(axis);
          offset += at * source.stride(axis) * element_;
        }
        bytes[swizzled_offset(line, byte)] = inside ? data_.source[offset] : 0;
      }
    }
    return bytes;
  }

 private:
  [[nodiscard]] Tensor tensor(const void* source) const {
    return Tensor(source, dtype_, {3, 3, 5, 160 / element_})
        .transpose(1, 2)
        .slice(3, 0, 144 / element_);
  }

  Dtype dtype_;
  int element_;
  Index index_;
  BoxCopyData data_{};
};

TEST_CASE("hw: TMA swizzles a box, and fills what is outside the tensor with zeros" *
          needs_hopper()) {
  for (const Dtype dtype : {Dtype::e4m3, Dtype::bf16, Dtype::f32}) {
    for (const Index& index :
         {Index{0, 0, 0, 0}, Index{1, 1, 1, 16}, Index{2, 3, 2, 128 / size_of(dtype)},
          Index{-1, -2, -1, -16}, Index{0, 5, 0, 0}}) {
      INFO(
          fmt::format("{} at {} {} {} {}", name_of(dtype), index[0], index[1], index[2], index[3]));
      BoxCopy copy(dtype, index);
      CHECK(copy.run(runtime(), false) == copy.expected());
    }
  }
}

TEST_CASE("interpreter: a TMA copy that is not waited for gives poison" *
          doctest::test_suite("host")) {
  const std::vector<int> bytes = BoxCopy(Dtype::bf16, {}).run(interpreter(), true);
  CHECK(bytes == std::vector<int>(bytes.size(), 0xff));
}

}  // namespace
}  // namespace nereid::test
