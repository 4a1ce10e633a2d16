// Attention for sequences with few queries. Each warp streams its own tiles of keys against the
// rows of one KV head.
#pragma once

#include "kernel_templates/attention/core/padding.cuh"
#include "kernel_templates/paged/decode/range_attention.cuh"
#include "kernel_templates/paged/schedule/scheduler.cuh"

namespace nereid::kernel {

/// A span whose other keys belong to other blocks.
struct SharedRange {
  WorkRange range;
  u32 first_block;
  u32 other_blocks;  // 0 if there is no such range, or if another block merges it.
};

struct DecodeControl {
  DecodeBarriers barriers;
  SharedRange shared[2];  // One that began in an earlier block, and one that begins here.

  NEREID_DEVICE void init(const PagedParams& params, int warp) {
    if (threadIdx.x == 0) shared[0].other_blocks = shared[1].other_blocks = 0;
    barriers.init(params, warp);
  }
};

NEREID_DEVICE void clear_padding(const PagedParams& params, int warp) {
  const PagedBatch& batch = params.batch;
  if (RAGGED && batch.query_offsets) {
    clear_padding(batch.query_offsets, batch.sequences, batch.queries, params.kv_heads * GROUP,
                  params.out, params.lse, warp);
  }
}

class DecodeMainloop {
 public:
  NEREID_DEVICE DecodeMainloop(const PagedParams& params, const StreamSchedule& schedule,
                               DecodeControl& control, DecodeTiles& tiles, int warp)
      : params_(params), schedule_(schedule), control_(control), tiles_(tiles), warp_(warp) {}

  NEREID_DEVICE void run() {
    WorkRange range = schedule_.first();
    if (range.is_empty()) return;
    PagePipeline stream(params_, schedule_, warp_, tiles_.stages[warp_],
                        control_.barriers.of_warp[warp_],
                        RangeAttention::stages_to_use(schedule_.layout().mean_stretch()));
    // No warp waits for the prefixes before thread 0 has counted this block's.
    if (has_prefixes(params_)) sync_consumers();
    bool shares = false;
    for (bool is_first = true; !range.is_empty(); is_first = false) {
      const WorkRange own = range.beside(range.abreast.pack_of(warp_));
      RangeAttention attention(params_, own, tiles_.queries[warp_]);
      shares |= !range.is_whole();
      if (!range.is_whole() && threadIdx.x == 0) note_shared(range);
      attention.attend(stream, range.abreast.turn_of(warp_), tiles_.partials[warp_],
                       schedule_.layout().goes_in_step(range));
      // A warp with a whole pack to itself waits for no other, so memory is never left idle.
      const bool has_own_pack = range.abreast.turns() == 1 && range.is_whole();
      const auto sync = [&] { has_own_pack ? hw::sync_warp() : sync_consumers(); };
      if (PREFIXES && is_first && (has_own_pack || warp_ == 0)) wait_for_prefixes();
      sync();
      RangeMerge(params_, range).join_warps(tiles_.partials, schedule_.block());
      sync();
      range = schedule_.after(range);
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
  NEREID_DEVICE void note_shared(const WorkRange& range) {
    const u32 first = schedule_.block_of(range, 0);
    control_.shared[range.begin == 0 ? 1 : 0] = {
        range, first, schedule_.block_of(range, range.tiles() - 1) - first};
  }

  NEREID_DEVICE void finish_shared() {
    if (threadIdx.x < 2 && control_.shared[threadIdx.x].other_blocks != 0) {
      SharedRange& shared = control_.shared[threadIdx.x];
      if (!arrives_last(params_.arrivals[shared.first_block], shared.other_blocks))
        shared.other_blocks = 0;
    }
    sync_consumers();
    NEREID_NO_UNROLL
    for (const SharedRange shared : control_.shared) {
      if (shared.other_blocks == 0) continue;
      RangeMerge(params_, shared.range)
          .join_blocks(shared.first_block, static_cast<int>(shared.other_blocks));
    }
  }

  const PagedParams& params_;
  const StreamSchedule& schedule_;
  DecodeControl& control_;
  DecodeTiles& tiles_;
  const int warp_;
};

}  // namespace nereid::kernel
