// The paged scheduler, on the host.
#include "kernel_templates/paged/schedule/scheduler.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <vector>

namespace nereid::test {
namespace {

using namespace kernel;

struct Request : RangePlace {
  struct {
    int index = 0;
  } sequence;
  int tiles = 0;     // Of keys.
  u32 per_head = 0;  // Query tiles that are decoded.
  int rows = 0;
  float prefill_tiles = 0;

  [[nodiscard]] int key_tiles() const { return tiles; }
  [[nodiscard]] u32 query_tiles_per_head() const { return per_head; }
  [[nodiscard]] int most_rows() const { return rows; }
};

/// One lane's way to do what a warp does on the device.
template <ScheduleShape Shape>
struct HostBatch {
  using Range = Request;
  static constexpr ScheduleShape shape = Shape;

  const std::vector<Request>* requests;
  int heads;
  u32 grid;
  bool is_token_major;

  static float reciprocal(float value) { return 1 / value; }
  static float floor(float value) { return std::floor(value); }
  static float square_root(float value) { return std::sqrt(value); }
  static u32 decoded_tiles(const Range& range) { return range.per_head; }
  [[nodiscard]] u32 blocks() const { return grid; }
  [[nodiscard]] int sequences() const { return static_cast<int>(requests->size()); }
  [[nodiscard]] int kv_heads() const { return heads; }
  [[nodiscard]] bool heads_share_lines() const { return is_token_major; }
  [[nodiscard]] Range range_of(int index) const { return requests->at(index); }

  [[nodiscard]] Work work() const {
    Work all = {};
    for (const Request& each : *requests) {
      all.add({each.per_head, each.per_head * each.tiles, each.per_head != 0 ? each.tiles : 0,
               static_cast<int>(each.per_head), each.prefill_tiles,
               each.prefill_tiles * static_cast<float>(each.tiles * shape.tile_keys)});
    }
    return all;
  }

  static int cheapest_count(const auto& time) {
    int best = 1;
    for (int count = 2; count <= 32; ++count)
      best = time(static_cast<float>(count)) < time(static_cast<float>(best)) ? count : best;
    return best;
  }

  SequencePlace find(const auto& places_per_head, const auto& target) const {
    const auto places = [&](const Request& each) { return u64{places_per_head(each)} * heads; };
    u64 all = 0;
    for (const Request& each : *requests) all += places(each);
    SequencePlace found = {0, target(all)};
    while (found.sequence < sequences() && found.place >= places(range_of(found.sequence)))
      found.place -= places(range_of(found.sequence++));
    return found;
  }
};

/// Even or skewed, with empty sequences and drafts, and with prefill if the kernel has that.
std::vector<Request> random_requests(std::mt19937& random, bool has_prefill) {
  const auto up_to = [&](int most) {
    return static_cast<int>(std::pow(most + 1, std::uniform_real_distribution(0.0, 1.0)(random)));
  };
  const bool is_even = random() % 3 == 0;
  const int longest = up_to(3000);
  const int rows = up_to(16);
  std::vector<Request> requests(up_to(150));
  for (int index = 0; Request& each : requests) {
    each.sequence.index = index++;
    each.tiles = is_even ? std::max(longest - static_cast<int>(random() % 2), 1) : up_to(longest);
    each.per_head = is_even || random() % 4 != 0 ? 1 : random() % 4;
    each.rows = rows;
    if (has_prefill && each.per_head == 0) each.prefill_tiles = static_cast<float>(up_to(30) - 1);
  }
  return requests;
}

template <class Batch>
void check_schedule(const Batch& batch) {
  constexpr ScheduleShape shape = Batch::shape;
  const Work work = batch.work();
  std::map<std::pair<int, int>, int> covered;  // Of each query tile, the key tiles so far.
  std::vector<double> loads(batch.blocks());
  Roles roles = {};
  for (u32 block = 0; block < batch.blocks(); ++block) {
    const Scheduler<Batch> scheduler(batch, work, [&](u32 /*decode_blocks*/) { return block; });
    roles = scheduler.partition().roles();
    for (Request range = scheduler.first(); !range.is_empty(); range = scheduler.after(range)) {
      REQUIRE(range.heads() <= shape.most_heads_per_block);
      for (int head = 0; head < range.heads(); ++head) {
        int& done = covered[{range.sequence.index, range.query_tile + head}];
        REQUIRE(done == range.begin);
        done = range.end;
      }
      if constexpr (shape.is_invariant) {
        REQUIRE(range.end - range.begin == range.tiles);
      } else {
        // The merge finds the parts of a range so, and takes one from every block between.
        REQUIRE(scheduler.block_of(range, range.begin) == block);
        REQUIRE(scheduler.block_of(range, range.end - 1) == block);
        if (range.begin != 0) REQUIRE(scheduler.block_of(range, range.begin - 1) == block - 1);
      }
      loads[block] += range.heads() * (range.end - range.begin);
    }
  }

  REQUIRE(covered.size() == std::size_t{work.query_tiles} * batch.kv_heads());
  for (const auto& [tile, done] : covered) REQUIRE(done == batch.range_of(tile.first).tiles);
  if (work.query_tiles == 0) return;
  REQUIRE(roles.decode_blocks >= 1);
  // A block that has a part of a prefill tile keeps that where its ranges would go.
  if (roles.key_parts != 0)
    REQUIRE(std::ranges::count(loads.begin() + roles.decode_blocks, loads.end(), 0) ==
            batch.blocks() - roles.decode_blocks);

  // Beyond the mean, a block gets only what the ends of ranges and their merges would cost.
  const double mean = (work.key_tiles + 1.0 * work.query_tiles * shape.range_cost()) *
                      batch.kv_heads() / roles.decode_blocks;
  const double whole = shape.is_invariant ? work.longest : std::sqrt(work.longest);
  CHECK(std::ranges::max(loads) <=
        affordable_excess * mean + whole + shape.merge_cost() + 2 * shape.most_heads_per_block);
}

template <ScheduleShape Shape>
void check_random_batches() {
  std::mt19937 random(Shape.tile_bytes + Shape.prefill_percent);
  for (int trial = 0; trial < 250; ++trial) {
    const std::vector<Request> requests = random_requests(random, Shape.prefill_percent != 0);
    const HostBatch<Shape> batch = {&requests, static_cast<int>(random() % 10 + 1),
                                    static_cast<u32>(random() % 2 == 0 ? 132 : random() % 170 + 1),
                                    random() % 2 == 0};
    INFO("trial ", trial, ": ", requests.size(), " sequences, ", batch.heads, " heads, ",
         batch.grid, " blocks");
    check_schedule(batch);
  }
}

TEST_SUITE_BEGIN("host");

TEST_CASE("scheduler: decoding covers each key once, and balances the blocks") {
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 8, 0, false}>();
  check_random_batches<ScheduleShape{32, 32768, 1056, 16, 2, 2, 0, false}>();
}

TEST_CASE("scheduler: so does a mixed batch, among the blocks that decode") {
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 4, 21, false}>();
}

TEST_CASE("scheduler: a batch-invariant call splits no query tile's keys") {
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 1, 21, true}>();
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
