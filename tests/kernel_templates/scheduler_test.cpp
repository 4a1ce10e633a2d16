// The paged scheduler, on the host.
#include "kernel_templates/paged/schedule/scheduler.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "kernel_templates/paged/schedule/clusters.h"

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
  u32 prefill_tiles = 0;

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
  u32 cluster_size = 1;
  u32 own_block = 0;

  static float reciprocal(float value) { return 1 / value; }
  static float floor(float value) { return std::floor(value); }
  static float square_root(float value) { return std::sqrt(value); }
  static u32 decoded_tiles(const Range& range) { return range.per_head; }
  [[nodiscard]] u32 blocks() const { return grid; }
  [[nodiscard]] u32 clusters() const { return grid / cluster_size; }
  [[nodiscard]] u32 cluster() const { return own_block / cluster_size; }
  [[nodiscard]] u32 rank_in_cluster() const { return own_block % cluster_size; }
  [[nodiscard]] u32 cluster_blocks() const { return cluster_size; }
  [[nodiscard]] int sequences() const { return static_cast<int>(requests->size()); }
  [[nodiscard]] int kv_heads() const { return heads; }
  [[nodiscard]] bool heads_share_lines() const { return is_token_major; }
  [[nodiscard]] Range range_of(int index) const { return requests->at(index); }

  [[nodiscard]] Work work() const {
    Work all = {};
    for (const Request& each : *requests) {
      all.add({each.per_head,
               each.per_head * each.tiles,
               each.per_head != 0 ? each.tiles : 0,
               static_cast<int>(each.per_head),
               {}});
    }
    all.prefill = prefill_work_over(0, 0, sequences());
    return all;
  }

  [[nodiscard]] PrefillWork prefill_work_over(int least, int first, int end) const {
    PrefillWork all;
    for (int index = first; index < end; ++index) {
      const Request each = range_of(index);
      const int keys = each.tiles * shape.tile_keys;
      if (each.prefill_tiles != 0 && keys > least)
        all.add({each.prefill_tiles, static_cast<float>(each.prefill_tiles * keys), keys, index,
                 index + 1});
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
    if (has_prefill && each.per_head == 0) each.prefill_tiles = up_to(30) - 1;
  }
  return requests;
}

template <class Batch>
void check_schedule(Batch batch, bool has_clusters) {
  constexpr ScheduleShape shape = Batch::shape;
  const Work work = batch.work();
  std::map<std::pair<int, int>, int> covered;  // Of each query tile, the key tiles so far.
  std::vector<double> loads(batch.blocks());
  Roles roles = {};
  const bool is_clustered = has_clusters && suits_clusters(batch, work);
  for (u32 block = 0; block < batch.blocks(); ++block) {
    batch.own_block = block;
    const Scheduler<Batch> scheduler(batch, work, [&](u32 /*decode_blocks*/) { return block; });
    roles = scheduler.partition().roles();
    for (Request range = is_clustered ? range_of_cluster(batch, work) : scheduler.first();
         !range.is_empty(); range = scheduler.after(batch, range)) {
      REQUIRE(range.heads() <= shape.most_heads_per_block);
      const u32 blocks = range.is_clustered ? batch.cluster_size : 1;
      loads[block] += 1.0 * range.heads() * (range.end - range.begin) / blocks;
      for (int head = 0; head < range.heads() && block % blocks == 0; ++head) {
        int& done = covered[{range.sequence.index, range.query_tile + head}];
        REQUIRE(done == range.begin);
        done = range.end;
      }
      if (is_clustered) {
        REQUIRE(range.end - range.begin == range.tiles);
      } else {
        // The merge finds the parts of a range so, and takes one from every block between.
        REQUIRE(scheduler.block_of(batch, range, range.begin) == block);
        REQUIRE(scheduler.block_of(batch, range, range.end - 1) == block);
        if (range.begin != 0)
          REQUIRE(scheduler.block_of(batch, range, range.begin - 1) == block - 1);
      }
    }
  }

  REQUIRE(covered.size() == std::size_t{work.query_tiles} * batch.kv_heads());
  for (const auto& [tile, done] : covered) REQUIRE(done == batch.range_of(tile.first).tiles);
  if (work.query_tiles == 0) return;
  REQUIRE(roles.decode_blocks >= 1);

  // Beyond the mean, a block gets only what the ends of ranges and their merges would cost.
  const double mean = (work.key_tiles + 2.0 * work.query_tiles * shape.range_cost()) *
                      batch.kv_heads() / roles.decode_blocks;
  const double most = is_clustered ? mean / saturating_blocks + stream_k_ranges * shape.range_cost()
                                   : affordable_excess * mean + std::sqrt(work.longest);
  CHECK(std::ranges::max(loads) <= most + shape.merge_cost() + 2 * shape.most_heads_per_block);
}

/// Gives the time of the last block, if each takes the next rank as it ends the last, over the
/// mean.
template <class Batch>
double check_prefill_order(const Batch& batch) {
  const PrefillOrder order = prefill_order(batch, batch.work().prefill, 0);
  std::vector<double> tiles;
  for (const bool wants_long : {true, false}) {
    for (int index = 0; index < order.sequences; ++index) {
      const Request each = batch.range_of(order.first_sequence + index);
      const int keys = each.tiles * Batch::shape.tile_keys;
      if ((keys > order.long_keys) == wants_long)
        tiles.insert(tiles.end(), std::size_t{each.prefill_tiles} * batch.kv_heads(), keys);
    }
  }
  REQUIRE(order.all_parts() <= Batch::shape.part_slots * batch.blocks());
  std::vector<double> covered(tiles.size());
  std::vector<double> ends(batch.blocks());
  for (u32 rank = 0; rank < order.ranks; ++rank) {
    const u32 tile = order.tile_of<Batch>(rank);
    const double keys = tiles.at(tile) / (order.slot_of(rank) < 0 ? 1 : order.parts);
    covered[tile] += keys;
    *std::ranges::min_element(ends) += keys + prefill_overhead_keys;
  }
  REQUIRE(std::ranges::equal(covered, tiles,
                             [](double a, double b) { return std::abs(a - b) < 1e-6; }));
  return std::ranges::max(ends) * batch.blocks() / std::reduce(ends.begin(), ends.end());
}

template <ScheduleShape Shape>
void check_random_batches(bool has_clusters = false) {
  std::mt19937 random(Shape.tile_bytes + Shape.prefill_percent);
  for (int trial = 0; trial < 250; ++trial) {
    const std::vector<Request> requests = random_requests(random, Shape.prefill_percent != 0);
    const u32 cluster = has_clusters ? random() % 8 + 1 : 1;
    const u32 blocks = random() % 2 == 0 ? 132 : random() % 170 + 1;
    const HostBatch<Shape> batch = {&requests, static_cast<int>(random() % 10 + 1),
                                    hw::round_up(blocks, cluster), random() % 2 == 0, cluster};
    INFO("trial ", trial, ": ", requests.size(), " sequences, ", batch.heads, " heads, ",
         batch.grid, " blocks");
    check_schedule(batch, has_clusters);
    if (batch.work().prefill.tiles != 0) check_prefill_order(batch);
  }
}

TEST_SUITE_BEGIN("host");

TEST_CASE("scheduler: decoding covers each key once, and balances the blocks") {
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 8, 0, 0, 0}>();
  check_random_batches<ScheduleShape{32, 32768, 1056, 16, 2, 2, 0, 0, 0}>();
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 8, 0, 0, 0}>(true);
}

TEST_CASE("scheduler: so does a mixed batch, among the blocks that decode") {
  check_random_batches<ScheduleShape{16, 8192, 544, 4, 8, 4, 21, 128, 2}>();
}

TEST_CASE("scheduler: no long prefill tile is left as the critical path") {
  const auto lateness = [](std::initializer_list<std::pair<u32, int>> tiles_and_keys) {
    std::vector<Request> requests;
    for (const auto& [tiles, keys] : tiles_and_keys)
      requests.push_back({{}, {}, keys / 16, 0, 0, tiles});
    using Batch = HostBatch<ScheduleShape{16, 8192, 544, 4, 8, 4, 21, 128, 2}>;
    return check_prefill_order(Batch{&requests, 8, 132, false});
  };
  CHECK(lateness({{22, 400}, {22, 400}, {2, 9000}}) < 1.3);  // A long one comes last.
  CHECK(lateness({{10, 6000}}) < 1.15);                      // They fill 0.6 of a wave.
  CHECK(lateness({{35, 8000}}) < 1.15);                      // Or 2.1 waves.
  CHECK(lateness({{1, 100'000}, {64, 1000}}) < 1.3);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
