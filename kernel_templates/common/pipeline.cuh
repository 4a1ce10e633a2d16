// The barriers of a pipeline of tiles in shared memory, which some warps fill and others drain.
#pragma once

#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/hw/tma.cuh"

namespace nereid::kernel {

/// One side's place in a pipeline.
template <int Stages>
struct PipelineState {
  u32 stage = 0;
  u32 phase = 0;  // Its parity.

  NEREID_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

template <int Stages>
class Pipeline {
 public:
  using State = PipelineState<Stages>;

  NEREID_DEVICE void init(int producers, int consumers) {
    for (int stage = 0; stage < Stages; ++stage) {
      full_[stage].init(producers);
      empty_[stage].init(consumers);
    }
  }

  /// The producer's side. Gives the barrier on which it announces the stage.
  NEREID_DEVICE hw::Mbarrier& wait_until_empty(State at) {
    empty_[at.stage].wait(at.phase ^ 1);
    return full_[at.stage];
  }

  NEREID_DEVICE void wait_until_full(State at) { full_[at.stage].wait(at.phase); }

  /// Each consumer warp calls it when it has finished with the stage.
  NEREID_DEVICE void release(State& at) {
    if (hw::elect_one()) empty_[at.stage].arrive();
    at.advance();
  }

  /// Each lane calls this one, for a stage that the lanes themselves have read.
  NEREID_DEVICE void release_by_lanes(State& at) {
    empty_[at.stage].arrive();
    at.advance();
  }

 private:
  hw::Mbarrier full_[Stages];
  hw::Mbarrier empty_[Stages];
};

}  // namespace nereid::kernel
