// Probes of the operations between lanes, warps, blocks and grids that every chip has.
#include "kernel_templates/hw/memory.cuh"
#include "tests/kernels/threads.h"

namespace nereid::test {

using hw::u32;

NEREID_KERNEL(lanes, LaneData::threads, 1, Probe<LaneData>) {
  const u32 thread = threadIdx.x;
  LaneData::Thread& out = params.data->of[thread];
  out.shuffled = hw::shuffle_bits(100 + thread, static_cast<int>(5 * thread + 3));
  for (int bit = 0; bit < 5; ++bit) out.butterfly[bit] = hw::shuffle_xor_bits(thread, 1 << bit);
  const u32 ballot = hw::ballot(thread % 3 == 0);
  out.ballot = ballot;
  out.bits_in_ballot = hw::count_bits(ballot);
  out.any = hw::any(thread == 37) ? 1 : 0;
  out.least = hw::warp_min(static_cast<int>(thread) - 40);
  out.total = hw::warp_add(thread);
  out.greatest = hw::warp_max(static_cast<int>(thread) - 40);

  auto& slots = hw::shared_memory<u32[LaneData::threads]>();
  slots[thread] = thread;
  hw::sync_warp();
  out.neighbour = slots[thread ^ 31];
}

/// A third warp stays out of the named barriers.
NEREID_KERNEL(named_barriers, 96, 1, Probe<HandOverData>) {
  constexpr int full = 1;
  constexpr int empty = 15;
  auto& slot = hw::shared_memory<u32[32]>();
  const u32 warp = threadIdx.x / 32;
  const u32 lane = threadIdx.x % 32;
  for (int round = 0; round < HandOverData::rounds; ++round) {
    if (warp == 0) {
      slot[lane] = HandOverData::message(round, lane);
      hw::barrier_arrive(full, 64);
      hw::barrier_sync(empty, 64);
    } else if (warp == 1) {
      hw::barrier_sync(full, 64);
      params.data->received[round][lane] = slot[lane];
      hw::barrier_arrive(empty, 64);
    }
  }
  hw::sync_block();
  if (warp == 2) params.data->left_in_slot[lane] = slot[lane];
}

NEREID_KERNEL(arrivals, ArrivalData::threads, 1, Probe<ArrivalData>) {
  ArrivalData& data = *params.data;
  auto& ticket = hw::shared_memory<u32>();
  data.parts[blockIdx.x][threadIdx.x] = blockIdx.x * blockDim.x + threadIdx.x;
  hw::sync_block();
  if (threadIdx.x == 0) data.tickets[blockIdx.x] = ticket = hw::count_arrival(&data.counter);
  hw::sync_block();
  if (ticket != gridDim.x - 1) return;
  for (const auto& part : data.parts) data.sums[threadIdx.x] += part[threadIdx.x];
}

NEREID_KERNEL(tickets, TicketData::threads, 1, Probe<TicketData>) {
  TicketData& data = *params.data;
  data.tickets[blockIdx.x * blockDim.x + threadIdx.x] = hw::take_ticket(&data.counter);
  hw::take_ticket(&data.falling, -2U);
  hw::take_ticket_of(&data.wrapping, gridDim.x * blockDim.x - 1);
}

/// A block waits only for those with earlier tickets, which have started.
NEREID_KERNEL(relay, RelayData::threads, 1, Probe<RelayData>) {
  RelayData& data = *params.data;
  auto& ticket = hw::shared_memory<u32>();
  hw::add_to_count(&data.contended_count, threadIdx.x);
  if (threadIdx.x == 0) ticket = hw::take_ticket(&data.next_ticket);
  hw::sync_block();
  while (hw::read_count(&data.count) < ticket * (ticket + 1) / 2) {
  }
  data.sums[threadIdx.x] = 3 * data.sums[threadIdx.x] + ticket + threadIdx.x;
  hw::sync_block();
  if (threadIdx.x == 0) hw::add_to_count(&data.count, ticket + 1);
}

/// The long stretch between its read and its write is where an early start would lose a step.
NEREID_KERNEL(chain, 32, 1, Probe<ChainData>) {
  hw::release_next_grid();
  hw::prefetch_to_l2(params.data);
  hw::wait_for_prior_grid();
  u32 value = params.data->value;
  NEREID_NO_UNROLL
  for (int step = 0; step < 1000; ++step) value = hw::shuffle_xor_bits(value, 1) + 1;
  if (threadIdx.x == 0) params.data->value = value;
}

}  // namespace nereid::test
