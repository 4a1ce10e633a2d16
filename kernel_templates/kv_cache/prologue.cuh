// Has paged attention write a step's new tokens before it reads any.
//
// Blocks take the jobs from a counter, and wait only once none is left. By then each job is with a
// block that is running, so the wait cannot hang.
#pragma once

#include "kernel_templates/common/barriers.cuh"
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/kv_cache/new_tokens.cuh"
#include "kernel_templates/paged/decode/prologue.cuh"

namespace nereid::kernel {

template <>
class Prologue<true> {
 public:
  using Params = CacheStepParams;

  /// The first ticket comes while the block works out its schedule.
  NEREID_DEVICE explicit Prologue(const Params& params) : params_(params) {
    if (jobs() != 0) take_ticket();
  }

  NEREID_DEVICE void finish(void* shared) {
    if (jobs() == 0) return;
    u32& job = *static_cast<u32*>(shared);
    for (;;) {
      if (threadIdx.x == 0) job = ticket_;
      if (threadIdx.x == 0 && ticket_ >= jobs()) wait_for_all();
      sync_consumers();
      if (job >= jobs()) break;
      write_new_token(params_.pool, params_.batch, params_.tokens, job);
      sync_consumers();
      take_ticket();
      if (threadIdx.x == 0) hw::add_to_count(&params_.jobs->finished, 1);
    }
    hw::fence_global_async_proxy();
    sync_consumers();
  }

 private:
  [[nodiscard]] NEREID_DEVICE u32 jobs() const {
    return params_.batch.sequences * params_.tokens.jobs_each;
  }

  NEREID_DEVICE void take_ticket() {
    if (threadIdx.x == 0) ticket_ = hw::take_ticket(&params_.jobs->tickets);
  }

  /// Each block takes one ticket too many, and adds to the count as it leaves. The last taker
  /// adds so much that the count wraps to 0, but only once all have seen it full.
  NEREID_DEVICE void wait_for_all() const {
    const u32 last_ticket = jobs() + block_count() - 1;
    if (ticket_ == last_ticket) params_.jobs->tickets = 0;
    while (hw::read_count(&params_.jobs->finished) < jobs()) {
    }
    hw::take_ticket(&params_.jobs->finished, ticket_ == last_ticket ? -last_ticket : 1);
  }

  const Params& params_;
  u32 ticket_ = 0;
};

}  // namespace nereid::kernel
