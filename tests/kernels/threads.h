// The data of the probes in threads.cuh.
#pragma once

#include "tests/kernels/probe.h"

namespace nereid::test {

struct LaneData {
  static constexpr int threads = 64;
  struct Thread {
    hw::u32 shuffled, butterfly[5], ballot, bits_in_ballot, any, total, neighbour;
    int least, greatest;
  } of[threads];
};

/// Warp 0 hands a value to each lane of warp 1, once a round, through one slot of shared memory.
struct HandOverData {
  static constexpr int rounds = 5;
  hw::u32 received[rounds][32];
  hw::u32 left_in_slot[32];

  static constexpr hw::u32 message(int round, hw::u32 lane) { return 100 * round + lane; }
};

struct ArrivalData {
  static constexpr int blocks = 40;
  static constexpr int threads = 64;
  hw::u32 counter;
  hw::u32 tickets[blocks];
  hw::u32 parts[blocks][threads];
  hw::u32 sums[threads];
};

struct TicketData {
  static constexpr int blocks = 10;
  static constexpr int threads = 64;
  hw::u32 counter;
  hw::u32 tickets[blocks * threads];
  hw::u32 falling;   ///< Each thread takes so many that it falls by 2.
  hw::u32 wrapping;  ///< It has one ticket fewer than there are threads.
};

/// Blocks pass a row of sums along in the order of their tickets.
struct RelayData {
  static constexpr int blocks = 24;
  static constexpr int threads = 64;
  hw::u32 next_ticket;
  hw::u32 count;            ///< The block with ticket t adds t + 1.
  hw::u32 contended_count;  ///< Every thread adds its index.
  hw::u32 sums[threads];
};

/// Each thread of a cluster adds up what its namesakes in all the blocks have written.
struct ClusterData {
  static constexpr int blocks = 3;
  static constexpr int clusters = 2;
  hw::u32 sums[clusters * blocks][64];
};

struct ChainData {
  hw::u32 value;
};

}  // namespace nereid::test
