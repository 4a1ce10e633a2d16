#include <numeric>

#include "tests/kernel_templates/probe.hpp"
#include "tests/kernels/weights.h"

namespace nereid::test {
namespace {

TEST_CASE("hw: each half of a pair is subtracted and multiplied on its own") {
  // From the high half, a is (3, 2) and b is (-1, 0.5).
  PairData data = {{0x42004000, 0x40404000}, {0xbc003800, 0xbf803f00}, {}, {}, 0x12345678};
  run_probe({"pairs.cuh", "pair_arithmetic"}, data);
  CHECK(data.differences[0] == 0x44003e00);
  CHECK(data.differences[1] == 0x40803fc0);
  CHECK(data.products[0] == 0xc2003c00);
  CHECK(data.products[1] == 0xc0403f80);
  CHECK(data.masked == 0x64346479);
}

TEST_CASE("hw: a bulk copy moves its bytes and no others, with no swizzle" * needs_hopper()) {
  BulkCopyData data{};
  std::iota(std::begin(data.source), std::end(data.source), 100);
  run_probe({"hopper.cuh", "bulk_copy"}, data);
  for (hw::u32 word = 0; word < 32; ++word)
    CHECK(data.arrived[word] == (word >= 4 && word < 24 ? word + 104 : 0));
}

}  // namespace
}  // namespace nereid::test
