// Paged decode. Each warp streams its own tiles of keys against the query heads of one KV head.
// Warps merge in shared memory. Where blocks share a sequence, the last to finish merges theirs.
//
// Constants: those of attention/shape.cuh, PAGE_SIZE, BLOCK_WIDTH (keys per tile), NUM_WARPS,
// NUM_STAGES (tiles in flight per warp) and USE_TMA.
#include "kernel_templates/attention/merge.cuh"
#include "kernel_templates/attention/output.cuh"
#include "kernel_templates/attention/warp_attention.cuh"
#include "kernel_templates/paged/page_stream.cuh"

namespace nereid::kernel {

constexpr int threads = NUM_WARPS * warp_size;

using Attention = WarpAttention<1>;
using Partial = PartialTile<pack_heads>;
static_assert(sizeof(Partial) == partial_tile_bytes(tile_shape, GROUP));

struct Shared {
  KeyValueTile stages[NUM_WARPS][NUM_STAGES];
  Partial partials[NUM_WARPS];
  hw::Mbarrier barriers[NUM_WARPS][NUM_STAGES];
  bool finished_last[2];
  ParkedQueries<1> queries[NUM_WARPS];  // Allocated only if they are used.
};
static_assert(sizeof(Shared) - (Attention::parks_queries ? 0 : sizeof(Shared::queries)) <=
              decode_shared_bytes(tile_shape, GROUP, BLOCK_WIDTH, NUM_WARPS, NUM_STAGES));

/// One warp's attention over its share of a span.
NEREID_DEVICE void attend(const DecodeParams& params, Shared& shared, PageStream& stream,
                          const Span& span, int warp) {
  const auto head = [&](int half) {
    return half == 1 && pack_heads <= 8 ? -1 : span.query_head(8 * half + lane_index() / 4);
  };
  Attention attention(
      params.score, span.sequence, params.q, shared.queries + warp,
      [&](int /*block*/, int half) { return QueryRow{hw::max(head(half), span.query_head(0)), 0}; },
      [&](int /*block*/, int half) {
        return head(half) < 0 ? nullptr : params.q.row<DTYPE>(span.sequence.index, 0, head(half));
      });

  bool wild_page = false;
  for (int tile = span.begin + warp; tile < span.end; tile += NUM_WARPS) {
    attention.attend(stream.wait(span.keys, span.first_key(tile)), span.first_key(tile));
    wild_page |= stream.has_wild_page();
    stream.release();
  }

  if (wild_page) params.faults->page = 1;
  if (!is_sound(params.score, span.sequence)) params.faults->length = 1;
  Partial& partial = shared.partials[warp];
  NEREID_UNROLL
  for (int half = 0; half < ceil_div(pack_heads, 8); ++half) {
    const int row = 8 * half + lane_index() / 4;
    Mass mass = attention.mass(0, half);
    if (wild_page) mass.sum = not_a_number;  // It reaches the output through every merge.
    if (row >= pack_heads) continue;
    if (lane_index() % 4 == 0) partial.masses[row] = mass;
    NEREID_UNROLL
    for (int i = 0; i < out_columns / 2; ++i) {
      if (row_of(i) == half)
        partial.sums[row][output_column<value_interleave>(i)] = attention.accumulator(0)[i];
    }
  }
}

/// Spreads the rows of a pack over the block, four columns to a thread.
template <class Visit>
NEREID_DEVICE void for_each_four_columns(Visit visit) {
  for (u32 at = 4 * threadIdx.x; at < pack_heads * slice_width; at += 4 * threads) {
    visit(static_cast<int>(at / slice_width), static_cast<int>(at % slice_width));
  }
}

NEREID_DEVICE float merge_scale(const DecodeParams& params, const Span& span) {
  return remaining_scale(params.score, span.sequence, span.query_head(0)) * log2_e;
}

NEREID_DEVICE void store_output(const DecodeParams& params, const Span& span, int row, int in_slice,
                                const PartialColumns& total) {
  const int head = span.query_head(row);
  const int column = span.slice() * slice_width + in_slice;
  if (head < 0 || column >= VALUE_DIM) return;
  const RowEnd end(params.score, span.sequence, head, total.mass);
  OUT_DTYPE* target = params.out.row<OUT_DTYPE>(span.sequence.index, 0, head);
  hw::Vector<OUT_DTYPE, 4> values;
  NEREID_UNROLL
  for (int i = 0; i < 4; ++i) {
    values.at[i] = hw::narrow<OUT_DTYPE>(end.finish(total.sums.at[i]));
    if constexpr (STRIDED) target[(column + i) * params.out.element_stride] = values.at[i];
  }
  if constexpr (!STRIDED) *reinterpret_cast<decltype(values)*>(target + column) = values;
  if (column == 0 && params.lse.data != nullptr)
    *params.lse.row<float>(span.sequence.index, 0, head) = end.lse;
}

/// A block shares two spans at most: one that began in an earlier block, and one that begins here.
NEREID_DEVICE Partial& shared_partial(const DecodeParams& params, u32 block, bool begins_here) {
  return static_cast<Partial*>(params.partials)[2 * block + (begins_here ? 1 : 0)];
}

NEREID_DEVICE void merge_warps(const DecodeParams& params, const Shared& shared, const Span& span) {
  for_each_four_columns([&](int row, int column) {
    const PartialColumns total =
        merge<NUM_WARPS>(NUM_WARPS, merge_scale(params, span),
                         [&](int warp) { return shared.partials[warp].get(row, column); });
    if (span.is_whole()) {
      store_output(params, span, row, column, total);
    } else {
      shared_partial(params, blockIdx.x, span.begin == 0).set(row, column, total);
    }
  });
}

/// No block ever waits for another, so they need not all be resident at once.
NEREID_DEVICE void merge_blocks(const DecodeParams& params, Shared& shared,
                                const DecodeSchedule& schedule, const Span& last_span) {
  const Span continued = schedule.first().begin != 0 ? schedule.first() : Span{};
  const Span begun = last_span.begin == 0 && !last_span.is_whole() ? last_span : Span{};
  if (threadIdx.x < 2) {
    const Span span = threadIdx.x == 0 ? continued : begun;
    const int first = schedule.first_block(span);
    const u32 others = schedule.last_block(span) - first;
    const bool is_last = !span.is_empty() && hw::count_arrival(&params.arrivals[first]) == others;
    if (is_last) params.arrivals[first] = 0;
    shared.finished_last[threadIdx.x] = is_last;
  }
  hw::sync_block();
  for (int which = 0; which < 2; ++which) {
    if (!shared.finished_last[which]) continue;
    const Span span = which == 0 ? continued : begun;
    const int first = schedule.first_block(span);
    for_each_four_columns([&](int row, int column) {
      const auto part = [&](int i) {
        return shared_partial(params, first + i, i == 0).get(row, column);
      };
      const int count = schedule.last_block(span) - first + 1;
      store_output(params, span, row, column, merge<16>(count, merge_scale(params, span), part));
    });
  }
}

NEREID_KERNEL(nereid_paged, threads, 1, DecodeParams) {
  auto& shared = hw::shared_memory<Shared>();
  const int warp = warp_index();
  if constexpr (USE_TMA) {
    if (lane_index() == 0) {
      hw::prefetch_tensor_map(warp % 2 == 0 ? params.k_map : params.v_map);
      for (hw::Mbarrier& barrier : shared.barriers[warp]) barrier.init(pieces);
      hw::fence_async_proxy();
    }
  }
  hw::release_next_grid();
  hw::wait_for_prior_grid();

  const DecodeSchedule schedule(params);
  if (schedule.first().is_empty()) return;
  PageStream stream(params, schedule, warp, shared.stages[warp], shared.barriers[warp]);

  Span span = schedule.first();
  while (true) {
    attend(params, shared, stream, span, warp);
    hw::sync_block();
    merge_warps(params, shared, span);
    hw::sync_block();
    if (span.tiles_after == 0) break;
    span = schedule.after(span);
  }
  if (schedule.first().begin != 0 || !span.is_whole()) merge_blocks(params, shared, schedule, span);
}

}  // namespace nereid::kernel
