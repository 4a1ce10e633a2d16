// Paged attention for any batch, in one launch. A block takes tiles of shared prefixes, decodes its
// share of the sequences with few queries, and then takes prefill tiles of the others.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/attention/mainloop.cuh"
#include "kernel_templates/paged/decode/prefetch.cuh"
#include "kernel_templates/paged/prefill/job.cuh"

namespace nereid::kernel {

using Loop = Mainloop<PagedJob>;

constexpr bool has_producers = Loop::threads > decode_threads;

struct Control {
  DecodeControl decode;
  Loop::Control loops[2];  // For each pass.
  hw::Mbarrier pass_end;
  u32 block;
  StaticTile own;
  bool uses_counters;  // All blocks agree on it, so that the last can clear them.
  bool has_prefill;
};
static_assert(sizeof(Control) <= paged_control_bytes);

struct Shared {
  Control control;
  union alignas(paged_control_bytes) {
    DecodeTiles decode;
    Loop::Tiles prefill;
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

/// Numbers this block, so that the first `decode_blocks` are spread evenly over the chip: a GPC
/// with more than its share of them falls a third behind. Whatever the placement, the two counters
/// give out each number once.
NEREID_DEVICE u32 number_block(const PagedParams& params, Control& control, u32 decode_blocks) {
  if (decode_blocks == gridDim.x) return blockIdx.x;
  if (threadIdx.x == 0) {
    // The ids run through the GPCs in pairs, and a pair is quickest when both run the same code.
    const bool prefills = hw::multiprocessor_id() >= decode_blocks;
    const u32 ticket = hw::take_ticket(&params.counters->numbered[prefills ? 1 : 0]);
    control.block = prefills ? gridDim.x - 1 - ticket : ticket;
    control.uses_counters = true;
  }
  sync_consumers();
  return from_lane(control.block, 0);
}

/// Most decoding blocks finish with no prefill tile left, and a look costs less than the main loop.
NEREID_DEVICE void look_for_prefill(const PagedParams& params, const DecodeScheduler& scheduler,
                                    Control& control) {
  const auto tiles_are_left = [&] {
    const u32* taken = &params.counters->tickets[static_cast<int>(Pass::prefill)];
    // With prefixes, no register is left to remember that the block had nothing to decode.
    return (!PREFIXES && scheduler.first().is_empty()) ||
           static_cast<float>(hw::read_count(taken)) < scheduler.prefill_tiles();
  };
  const Roles& roles = scheduler.partition().roles();
  const bool is_dynamic = scheduler.prefill_tiles() != 0 && roles.key_parts == 0;
  control.uses_counters |= is_dynamic;
  control.own.assign(roles, scheduler.block());
  control.has_prefill = control.own.parts != 0 || (is_dynamic && tiles_are_left());
}

/// Every warp goes through the passes, so that all meet at the same barriers. `run` is the warp's
/// part in the prefill main loop, and `between` its part in decoding.
template <class Run, class Between>
NEREID_DEVICE void run_passes(const PagedParams& params, Shared& shared, Run run, Between between) {
  u32 phase = 0;
  const auto take_tiles = [&](Pass pass) {
    PagedJob job(params, pass, shared.control.own);
    run(job, shared.control.loops[static_cast<int>(pass)]);
    end_pass(shared.control, phase);
    if (threadIdx.x == 0) job.publish();
  };
  // Each pass has its own copy of the main loop, since one that served both would spill.
  if (has_prefixes(params)) take_tiles(Pass::prefixes);
  between();
  end_pass(shared.control, phase);
  if (RAGGED && shared.control.has_prefill) take_tiles(Pass::prefill);
}

NEREID_KERNEL(nereid_paged, Loop::threads, 1, PagedParams) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  if (warp < NUM_WARPS) {
    shared.control.decode.init(params, warp);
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
          Loop::produce(job, control, shared.prefill, warp);
        },
        [] {});
    return;
  }
  Loop::become_consumer();
  follow_prior_grid();
  run_passes(
      params, shared,
      [&](PagedJob& job, Loop::Control& control) {
        Loop::consume(job, control, shared.prefill, warp);
      },
      [&] {
        const WarpBatch batch = {params};
        const DecodeScheduler scheduler(batch, batch.work(), [&](u32 decode_blocks) {
          return number_block(params, shared.control, decode_blocks);
        });
        decode(params, scheduler, shared.control.decode, shared.decode, warp);
        if (RAGGED && threadIdx.x == 0) look_for_prefill(params, scheduler, shared.control);
      });
  if (shared.control.own.is_split()) shared.control.own.finish_split(params);
  clear_padding(params, warp);
  if (threadIdx.x == 0 && (has_prefixes(params) || (RAGGED && shared.control.uses_counters)) &&
      hw::count_arrival(&params.counters->blocks) == gridDim.x - 1) {
    *params.counters = {};
  }
}

}  // namespace nereid::kernel
