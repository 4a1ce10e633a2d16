// Paged attention for any batch, in one launch. A block takes tiles of shared prefixes, streams its
// stretch of the short sequences, and then takes tiles of the long ones.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/attention/mainloop.cuh"
#include "kernel_templates/paged/decode/prefetch.cuh"
#include "kernel_templates/paged/prefill/job.cuh"

namespace nereid::kernel {

using Loop = Mainloop<PagedJob>;

constexpr bool has_producers = Loop::threads > decode_threads;

struct Control {
  DecodeControl stream;
  Loop::Control loops[2];  // For each pass.
  hw::Mbarrier pass_end;
  u32 drawn_block;
  KeySplit split;
  bool uses_counters;  // All blocks agree on it, so that the last can clear them.
  bool has_prefill;
};
static_assert(sizeof(Control) <= paged_control_bytes);

struct Shared {
  Control control;
  union alignas(paged_control_bytes) {
    DecodeTiles streamed;
    Loop::Tiles tiled;
  };
};

/// Hands the tiles' memory from one pass to the next. Producers come to it from other code than
/// consumers, which only an mbarrier allows.
NEREID_DEVICE void end_pass(Control& control, u32& phase) {
  hw::fence_async_proxy();
  if constexpr (!has_producers) {
    hw::sync_block();
  } else {
    control.pass_end.arrive();
    control.pass_end.wait(phase++ % 2);
    hw::sync_warp();
  }
}

/// Gives this block its number on the line, where the first `full_blocks` only stream. Those must
/// be spread evenly over the chip: a group of multiprocessors with more than its share of them
/// falls a third behind. Whatever the placement, the two counters give out each number once.
NEREID_DEVICE u32 draw_block(const PagedParams& params, Control& control, u32 full_blocks) {
  if (threadIdx.x == 0) {
    // The ids run through the groups in pairs, and a pair is quickest when both run the same code.
    const bool tiles = hw::multiprocessor_id() >= full_blocks;
    const u32 ticket = hw::take_ticket(&params.counters->ends_of_line[tiles ? 1 : 0]);
    control.drawn_block = tiles ? gridDim.x - 1 - ticket : ticket;
    control.uses_counters = true;
  }
  sync_consumers();
  return from_lane(control.drawn_block, 0);
}

/// Most streaming blocks finish with every tile drawn, and one look costs less than the loop would.
NEREID_DEVICE void look_for_prefill(const PagedParams& params, const StreamSchedule& schedule,
                                    Control& control) {
  const auto tiles_are_left = [&] {
    const u32* drawn = &params.counters->tickets[static_cast<int>(Pass::prefill)];
    // With prefixes, no register is left to remember that the block had nothing to stream.
    return (!PREFIXES && schedule.first().is_empty()) ||
           static_cast<float>(hw::read_count(drawn)) < schedule.query_tiles();
  };
  const bool draws_tiles = schedule.query_tiles() != 0 && schedule.roles().key_parts == 0;
  control.uses_counters |= draws_tiles;
  control.has_prefill = control.split.take_part(schedule) || (draws_tiles && tiles_are_left());
}

/// Every warp goes through the phases, so that all meet at the same barriers. `run` is the warp's
/// part in the tile loop, and `stream` its part between the two phases of that.
template <class Run, class Stream>
NEREID_DEVICE void run_passes(const PagedParams& params, Shared& shared, Run run, Stream stream) {
  u32 phase = 0;
  const auto take_tiles = [&](int pass) {
    PagedJob job(params, static_cast<Pass>(pass), shared.control.split);
    run(job, shared.control.loops[pass]);
    end_pass(shared.control, phase);
    if (threadIdx.x == 0) job.publish();
  };
  // Each phase has its own copy of the tile loop, since one that served both would spill.
  if (has_prefixes(params)) take_tiles(0);
  stream();
  end_pass(shared.control, phase);
  if (RAGGED && shared.control.has_prefill) take_tiles(1);
}

NEREID_KERNEL(nereid_paged, Loop::threads, 1, PagedParams) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  if (warp < NUM_WARPS) {
    shared.control.stream.init(params, warp);
    prefetch_batch(params);
  }
  if (threadIdx.x == Loop::threads - 1) {
    if constexpr (RAGGED && USE_WGMMA && !is_f32) {
      if (params.batch.may_have_prefill()) hw::prefetch_tensor_map(params.q_map);
    }
    shared.control.uses_counters = false;
    if constexpr (has_producers) shared.control.pass_end.init(Loop::threads);
    if constexpr (PREFIXES) shared.control.loops[0].init();
    if constexpr (RAGGED) shared.control.loops[1].init();
  }
  hw::sync_block();

  if (warp >= NUM_WARPS) {
    Loop::become_producer();
    hw::wait_for_prior_grid();
    run_passes(
        params, shared,
        [&](PagedJob& job, Loop::Control& control) {
          Loop::produce(job, control, shared.tiled, warp);
        },
        [] {});
    return;
  }
  Loop::become_consumer();
  follow_prior_grid();
  run_passes(
      params, shared,
      [&](PagedJob& job, Loop::Control& control) {
        Loop::consume(job, control, shared.tiled, warp);
      },
      [&] {
        const StreamSchedule schedule(params, [&](u32 full_blocks) {
          return draw_block(params, shared.control, full_blocks);
        });
        DecodeMainloop(params, schedule, shared.control.stream, shared.streamed, warp).run();
        if (RAGGED && threadIdx.x == 0) look_for_prefill(params, schedule, shared.control);
      });
  if (shared.control.split.shares_keys()) shared.control.split.finish(params);
  clear_padding(params, warp);
  if (threadIdx.x == 0 && (has_prefixes(params) || (RAGGED && shared.control.uses_counters)) &&
      hw::count_arrival(&params.counters->blocks) == gridDim.x - 1) {
    *params.counters = {};
  }
}

}  // namespace nereid::kernel
