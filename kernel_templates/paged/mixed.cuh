// Paged attention for any batch, in one launch. A block takes tiles of shared prefixes, decodes its
// share of the sequences with few queries, and then takes prefill tiles of the others.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/attention/mainloop.cuh"
#include "kernel_templates/paged/decode/start.cuh"
#include "kernel_templates/paged/prefill/split_kv.cuh"

namespace nereid::kernel {

using Loop = Mainloop<PagedJob>;

constexpr bool has_producers = Loop::threads > decode_threads;

struct Control {
  DecodeControl decode;
  Loop::Control loops[2];     // For each pass.
  hw::Mbarrier pass_ends[3];  // Those passes, and decoding.
  PrefillRanks own;
  bool uses_counters;  // All blocks agree on it, so that the last can clear them.
  bool has_prefill;
};
static_assert(sizeof(Control) <= paged_control_bytes);

struct Shared {
  Control control;
  union alignas(paged_control_bytes) {
    hw::If<DECODES != 0, DecodeTiles, int> decode;
    Loop::Tiles prefill;
  };
};

/// Hands the tiles' memory from one pass to the next. Producers come to it from other code than
/// consumers, which only an mbarrier allows.
NEREID_DEVICE void end_pass(hw::Mbarrier& end) {
  hw::fence_async_proxy();
  if constexpr (!has_producers) {
    hw::sync_block();
  } else {
    end.arrive();
    end.wait(0);
    hw::sync_warp();
  }
}

/// Numbers this block, so that the first `decode_blocks` are spread evenly over the chip: a GPC
/// with more than its share of them falls a third behind. Whatever the placement, the two counters
/// give out each number once.
NEREID_DEVICE u32 number_block(const PagedParams& params, u32 decode_blocks) {
  if (!RAGGED || decode_blocks == gridDim.x) return blockIdx.x;
  // The ids run through the GPCs in pairs, and a pair is quickest when both run the same code.
  const bool prefills = hw::multiprocessor_id() >= decode_blocks;
  const u32 ticket =
      lane_index() == 0 ? hw::take_ticket(&params.counters->numbered[prefills ? 1 : 0]) : 0;
  return from_lane(prefills ? gridDim.x - 1 - ticket : ticket, 0);
}

/// Blocks wait for the parts of split tiles, so those are never static: a block may have yet to
/// start.
NEREID_DEVICE void take_share(Control& control) {
  const DecodeScheduler& scheduler = control.decode.scheduler;
  const Roles& roles = scheduler.partition().roles();
  const PrefillOrder& order = roles.order;
  const u32 static_ranks =
      order.split != 0 ? 0 : hw::min(gridDim.x - roles.decode_blocks, order.ranks);
  control.own = {order, static_ranks, scheduler.block() - roles.decode_blocks, -1, {}};
  control.uses_counters =
      static_ranks < order.ranks || (roles.decode_blocks != 0 && roles.decode_blocks != gridDim.x);
  control.has_prefill = control.own.own_rank < static_ranks || static_ranks < order.ranks;
}

/// Most decoding blocks finish with no prefill tile left, and a look costs less than the main loop.
NEREID_DEVICE void look_for_prefill(const PagedParams& params, Control& control) {
  const PrefillRanks& own = control.own;
  if (!control.has_prefill || own.own_rank < own.static_ranks) return;
  const u32* taken = &params.counters->tickets[static_cast<int>(Pass::prefill)];
  control.has_prefill = own.static_ranks + hw::read_count(taken) < own.order.ranks;
}

template <class Tiles>
NEREID_DEVICE void decode_share(const PagedParams& params, Control& control, Tiles& tiles) {
  if constexpr (DECODES) {
    decode(params, control.decode, tiles, warp_index(), [] {});
    if (RAGGED && threadIdx.x == 0) look_for_prefill(params, control);
  }
}

/// Every warp goes through the passes, so that all meet at the same barriers. `run` is the warp's
/// part in the prefill main loop, and `between` its part in decoding.
template <class Run, class Between>
NEREID_DEVICE void run_passes(const PagedParams& params, Shared& shared, Run run, Between between) {
  const auto take_tiles = [&](Pass pass) {
    PagedJob job(params, pass, shared.control.own);
    run(job, shared.control.loops[static_cast<int>(pass)]);
    end_pass(shared.control.pass_ends[static_cast<int>(pass)]);
    if (threadIdx.x == 0) job.publish();
  };
  // Each pass has its own copy of the main loop, since one that served both would spill.
  if (has_prefixes(params)) take_tiles(Pass::prefixes);
  if (DECODES && !shared.control.decode.scheduler.first().is_empty()) {
    between();
    end_pass(shared.control.pass_ends[2]);
  }
  if (RAGGED && shared.control.has_prefill) take_tiles(Pass::prefill);
}

NEREID_DEVICE void start_block(const PagedParams& params, Control& control) {
  const int warp = warp_index();
  // A test of `threadIdx.x` would be kept for decoding, in a register that the prefix pass spills.
  if (USE_WGMMA ? warp == 0 && hw::elect_one() : threadIdx.x == 0) {
    if constexpr (RAGGED && USE_WGMMA && !is_f32) {
      if (params.batch.may_have_prefill()) hw::prefetch_tensor_map(params.q_map);
    }
    if constexpr (PREFIXES) control.loops[0].init();
    if constexpr (RAGGED) control.loops[1].init();
  }
  if (has_producers && threadIdx.x < 3) control.pass_ends[threadIdx.x].init(Loop::threads);
  prepare_block(params, control.decode, warp);
  if (!params.follows_append) hw::wait_for_prior_grid();
  find_padding(params, control.decode, warp);
  if (warp == helper_warp(2)) prefetch_first_keys(params);
  if (warp == scheduler_warp) {
    schedule_block(params, WarpBatch{params}.work(), control.decode,
                   [&](u32 decode_blocks) { return number_block(params, decode_blocks); });
    if (lane_index() == 0) take_share(control);
  }
  hw::sync_block();
}

NEREID_KERNEL(nereid_paged, Loop::threads, 1, PagedParams) {
  auto& shared = hw::shared_memory<Shared>();
  Control& control = shared.control;
  start_block(params, control);
  // Each role finds its warp's index anew. One that lived through both could spill.
  if (warp_index() >= NUM_WARPS) {
    Loop::become_producer();
    const int warp = warp_index();
    run_passes(
        params, shared,
        [&](PagedJob& job, Loop::Control& loop) { Loop::produce(job, loop, shared.prefill, warp); },
        [] {});
    return;
  }
  Loop::become_consumer();
  const int warp = warp_index();
  follow_prior_grid();
  if (RAGGED && control.decode.has_padding) clear_padding(params, warp);
  run_passes(
      params, shared,
      [&](PagedJob& job, Loop::Control& loop) { Loop::consume(job, loop, shared.prefill, warp); },
      [&] { decode_share(params, control, shared.decode); });
  if (RAGGED && !INVARIANT && control.own.last_slot >= 0) merge_split_tiles(params, control.own);
  if (threadIdx.x == 0 && (has_prefixes(params) || (RAGGED && control.uses_counters)) &&
      hw::count_arrival(&params.counters->blocks) == gridDim.x - 1) {
    *params.counters = {};
  }
}

}  // namespace nereid::kernel
