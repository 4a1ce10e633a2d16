// Lanes, warps, blocks and grids work together as PTX defines, on the GPU and in the interpreter.
#include <algorithm>
#include <numeric>

#include "tests/kernel_templates/probe.hpp"
#include "tests/kernels/threads.h"

namespace nereid::test {
namespace {

using hw::u32;

void check_hand_over(const std::string& file, const std::string& kernel) {
  HandOverData data{};
  run_probe({file, kernel, 96}, data);
  for (u32 lane = 0; lane < 32; ++lane) {
    for (int round = 0; round < HandOverData::rounds; ++round) {
      CHECK(data.received[round][lane] == HandOverData::message(round, lane));
    }
    CHECK(data.left_in_slot[lane] == HandOverData::message(HandOverData::rounds - 1, lane));
  }
}

TEST_CASE("hw: shuffles, votes and reductions stay within their warp") {
  LaneData data{};
  run_probe({"threads.cuh", "lanes", LaneData::threads}, data);
  for (u32 thread = 0; thread < LaneData::threads; ++thread) {
    CAPTURE(thread);
    const LaneData::Thread& got = data.of[thread];
    const bool second_warp = thread >= 32;
    CHECK(got.shuffled == (second_warp ? 132 : 100) + (5 * thread + 3) % 32);
    for (u32 bit = 0; bit < 5; ++bit) CHECK(got.butterfly[bit] == (thread ^ (1U << bit)));
    CHECK(got.ballot == (second_warp ? 0x92492492 : 0x49249249));
    CHECK(got.bits_in_ballot == 11);
    CHECK(got.any == (second_warp ? 1 : 0));
    CHECK(got.least == (second_warp ? -8 : -40));
    CHECK(got.greatest == (second_warp ? 23 : -9));
    CHECK(got.total == (second_warp ? 1520 : 496));
    CHECK(got.neighbour == (thread ^ 31));
  }
}

TEST_CASE("hw: one lane of each warp is elected" * needs_hopper()) {
  u32 elected[128] = {};
  run_probe({"hopper.cuh", "election", 128}, elected);
  for (const u32* warp = elected; warp != std::end(elected); warp += 32) {
    CHECK(std::accumulate(warp, warp + 32, 0U) == 1);
  }
}

TEST_CASE("hw: the blocks of a cluster read each other's shared memory" * needs_hopper()) {
  ClusterData data{};
  run_probe({"hopper.cuh", "cluster_sums", 64, ClusterData::clusters, 1, ClusterData::blocks},
            data);
  for (u32 block = 0; block < std::size(data.sums); ++block) {
    for (u32 thread = 0; thread < 64; ++thread)
      CHECK(data.sums[block][thread] == (block < 3 ? 300 : 1200) + 3 * thread);
  }
}

TEST_CASE("hw: named barriers order two warps and leave out a third") {
  check_hand_over("threads.cuh", "named_barriers");
}

TEST_CASE("hw: mbarriers order two warps, phase after phase" * needs_hopper()) {
  check_hand_over("hopper.cuh", "mbarriers");
}

TEST_CASE("hw: values outlive a hand-over of registers" * needs_hopper()) {
  u32 values[384];
  std::iota(std::begin(values), std::end(values), 0);
  run_probe({"hopper.cuh", "register_hand_over", 384}, values);
  for (u32 thread = 0; thread < 384; ++thread) {
    CHECK(values[thread] == thread + (thread < 128 ? 24 : 240));
  }
}

TEST_CASE("hw: the last block to arrive sees the writes of all") {
  constexpr u32 blocks = ArrivalData::blocks;
  ArrivalData data{};
  run_probe({"threads.cuh", "arrivals", ArrivalData::threads, blocks}, data);
  CHECK(data.counter == blocks);
  std::ranges::sort(data.tickets);
  for (u32 block = 0; block < blocks; ++block) CHECK(data.tickets[block] == block);
  for (u32 thread = 0; thread < ArrivalData::threads; ++thread) {
    CHECK(data.sums[thread] == blocks * (blocks - 1) / 2 * ArrivalData::threads + blocks * thread);
  }
}

TEST_CASE("hw: every thread of a grid takes a ticket of its own") {
  constexpr u32 first = 7;
  constexpr u32 count = TicketData::blocks * TicketData::threads;
  TicketData data{first, {}, 2 * count, 0};
  run_probe({"threads.cuh", "tickets", TicketData::threads, TicketData::blocks}, data);
  CHECK(data.counter == first + count);
  CHECK(data.falling == 0);
  CHECK(data.wrapping == 1);
  std::ranges::sort(data.tickets);
  for (u32 i = 0; i < count; ++i) CHECK(data.tickets[i] == first + i);
}

TEST_CASE("hw: a block that reads a count sees the writes of those that added to it") {
  constexpr u32 blocks = RelayData::blocks;
  constexpr u32 threads = RelayData::threads;
  RelayData data{};
  run_probe({"threads.cuh", "relay", threads, blocks}, data);
  CHECK(data.count == blocks * (blocks + 1) / 2);
  CHECK(data.contended_count == blocks * threads * (threads - 1) / 2);
  for (u32 thread = 0; thread < threads; ++thread) {
    u32 in_order = 0;
    for (u32 ticket = 0; ticket < blocks; ++ticket) in_order = 3 * in_order + ticket + thread;
    CHECK(data.sums[thread] == in_order);
  }
}

TEST_CASE("hw: a grid that starts early waits for the writes of the one before") {
  ChainData data{};
  run_probe({.file = "threads.cuh", .kernel = "chain", .launches = 20}, data);
  CHECK(data.value == 20 * 1000);
}

}  // namespace
}  // namespace nereid::test
