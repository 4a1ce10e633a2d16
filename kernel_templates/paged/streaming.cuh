// Attention for sequences with few queries. Each warp streams its own tiles of keys against the
// rows of one KV head.
#pragma once

#include "kernel_templates/attention/padding.cuh"
#include "kernel_templates/paged/span_attention.cuh"
#include "kernel_templates/paged/stream_schedule.cuh"

namespace nereid::kernel {

/// A span whose other keys belong to other blocks.
struct SharedSpan {
  Span span;
  u32 first_block;
  u32 other_blocks;  // 0 if there is no such span, or if another block merges it.
};

struct StreamControl {
  StreamBarriers barriers;
  SharedSpan shared[2];  // One that began in an earlier block, and one that begins here.

  NEREID_DEVICE void init(const PagedParams& params, int warp) {
    if (threadIdx.x == 0) shared[0].other_blocks = shared[1].other_blocks = 0;
    barriers.init(params, warp);
  }
};

NEREID_DEVICE void sync_streaming_warps() { hw::barrier_sync(15, stream_threads); }

NEREID_DEVICE void clear_padding(const PagedParams& params, int warp) {
  const PagedBatch& batch = params.batch;
  if (RAGGED && batch.query_offsets) {
    clear_padding(batch.query_offsets, batch.sequences, batch.queries, params.kv_heads * GROUP,
                  params.out, params.lse, warp);
  }
}

class Streaming {
 public:
  NEREID_DEVICE Streaming(const PagedParams& params, const StreamSchedule& schedule,
                          StreamControl& control, StreamTiles& tiles, int warp)
      : params_(params), schedule_(schedule), control_(control), tiles_(tiles), warp_(warp) {}

  NEREID_DEVICE void run() {
    Span span = schedule_.first();
    if (span.is_empty()) return;
    PageStream stream(params_, schedule_, warp_, tiles_.stages[warp_],
                      control_.barriers.of_warp[warp_],
                      SpanAttention::stages_to_use(schedule_.layout().mean_stretch()));
    // No warp waits for the prefixes before thread 0 has counted this block's.
    if (has_prefixes(params_)) sync_streaming_warps();
    bool shares = false;
    for (bool is_first = true; !span.is_empty(); is_first = false) {
      const Span own = span.beside(span.abreast.pack_of(warp_));
      SpanAttention attention(params_, own, tiles_.queries[warp_]);
      shares |= !span.is_whole();
      if (!span.is_whole() && threadIdx.x == 0) note_shared(span);
      attention.attend(stream, span.abreast.turn_of(warp_), tiles_.partials[warp_],
                       schedule_.layout().goes_in_step(span));
      // A warp with a whole pack to itself waits for no other, so memory is never left idle.
      const bool has_own_pack = span.abreast.turns() == 1 && span.is_whole();
      const auto sync = [&] { has_own_pack ? hw::sync_warp() : sync_streaming_warps(); };
      if (PREFIXES && is_first && (has_own_pack || warp_ == 0)) wait_for_prefixes();
      sync();
      SpanMerge(params_, span).join_warps(tiles_.partials, schedule_.block());
      sync();
      span = schedule_.after(span);
    }
    if (shares) finish_shared();
  }

 private:
  /// Every tile of the prefixes has been drawn by a block that is running, so this cannot hang.
  NEREID_DEVICE void wait_for_prefixes() const {
    const u32 rows = params_.prefixes->slot_count * params_.kv_heads * GROUP * slices;
    while (has_prefixes(params_) && hw::read_count(&params_.counters->prefix_rows) != rows) {
    }
    hw::sync_warp();
  }

  /// It is done early, while the span's first keys are on their way.
  NEREID_DEVICE void note_shared(const Span& span) {
    const u32 first = schedule_.block_of(span, 0);
    control_.shared[span.begin == 0 ? 1 : 0] = {span, first,
                                                schedule_.block_of(span, span.tiles() - 1) - first};
  }

  NEREID_DEVICE void finish_shared() {
    if (threadIdx.x < 2 && control_.shared[threadIdx.x].other_blocks != 0) {
      SharedSpan& shared = control_.shared[threadIdx.x];
      if (!arrives_last(params_.arrivals[shared.first_block], shared.other_blocks))
        shared.other_blocks = 0;
    }
    sync_streaming_warps();
    NEREID_NO_UNROLL
    for (const SharedSpan shared : control_.shared) {
      if (shared.other_blocks == 0) continue;
      SpanMerge(params_, shared.span)
          .join_blocks(shared.first_block, static_cast<int>(shared.other_blocks));
    }
  }

  const PagedParams& params_;
  const StreamSchedule& schedule_;
  StreamControl& control_;
  StreamTiles& tiles_;
  const int warp_;
};

}  // namespace nereid::kernel
