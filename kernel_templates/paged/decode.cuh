// Paged decode. Each warp streams its own tiles of keys against the query heads of one KV head.
// Warps merge in shared memory. Where blocks share a sequence, the last to finish merges theirs.
//
// Constants: DTYPE, HEAD_DIM, GROUP (query heads per KV head), PAGE_SIZE, BLOCK_WIDTH (keys per
// tile), NUM_WARPS, NUM_STAGES (tiles in flight per warp), USE_TMA.
#include "kernel_templates/attention/mask.cuh"
#include "kernel_templates/attention/merge.cuh"
#include "kernel_templates/attention/warp_products.cuh"
#include "kernel_templates/paged/page_stream.cuh"

namespace nereid::kernel {

constexpr int threads = NUM_WARPS * warp_size;
constexpr int rows_per_thread = pack_heads > 8 ? 2 : 1;

using Partial = PartialTile<pack_heads>;
static_assert(sizeof(Partial) == partial_tile_bytes(pack_heads, HEAD_DIM));

struct Shared {
  KeyValueTile stages[NUM_WARPS][NUM_STAGES];
  Partial partials[NUM_WARPS];
  hw::Mbarrier barriers[NUM_WARPS][NUM_STAGES];
  bool finished_last[2];
};
static_assert(sizeof(Shared) <=
              decode_shared_bytes(HEAD_DIM, GROUP, BLOCK_WIDTH, NUM_WARPS, NUM_STAGES));

/// One warp's attention over its share of a span.
class WarpAttention {
 public:
  NEREID_DEVICE WarpAttention(const DecodeParams& params, const Span& span)
      : params_(params), span_(span) {
    NEREID_UNROLL
    for (int row = 0; row < rows_per_thread; ++row) {
      const int head = span.query_head(lane_index() / 4 + 8 * row);
      if (head < 0) continue;
      const auto* words = reinterpret_cast<const u32*>(params.q.row<DTYPE>(span.sequence, 0, head));
      NEREID_UNROLL
      for (int i = 0; i < HEAD_DIM / 8; ++i) query_[2 * i + row] = words[4 * i + lane_index() % 4];
    }
  }

  NEREID_DEVICE void attend(PageStream& stream, int tile) {
    const KeyValueTile& stage = stream.wait();
    wild_page_ |= stream.has_wild_page();
    const int valid_keys = span_.length - tile * BLOCK_WIDTH;

    float scores[BLOCK_WIDTH / 2];
    multiply_keys(scores, query_, stage.keys);
    mask_columns(scores, {valid_keys, valid_keys});
    softmax_.weigh(scores, params_.scale);
    softmax_.rescale(out_);

    u32 weights[BLOCK_WIDTH / 4];
    pack_weights(weights, scores);
    multiply_values(out_, weights, stage.values, valid_keys);
    stream.release();
  }

  /// A fault makes the mass NaN, which reaches the output through every merge.
  NEREID_DEVICE void write(Partial& partial) const {
    if (wild_page_) params_.faults->page = 1;
    if (span_.length < 0) params_.faults->length = 1;
    NEREID_UNROLL
    for (int half = 0; half < rows_per_thread; ++half) {
      const int row = lane_index() / 4 + 8 * half;
      Mass mass = softmax_.mass(half);
      if (wild_page_ || span_.length < 0) mass.sum = not_a_number;
      if (row >= pack_heads) continue;
      if (lane_index() % 4 == 0) partial.masses[row] = mass;
      NEREID_UNROLL
      for (int i = 2 * half; i < HEAD_DIM / 2; i += 4) {
        *reinterpret_cast<hw::Vector<float, 2>*>(
            &partial.sums[row][column_of(i) + lane_index() % 4 * 2]) = {out_[i], out_[i + 1]};
      }
    }
  }

 private:
  const DecodeParams& params_;
  const Span& span_;
  Softmax softmax_;
  u32 query_[HEAD_DIM / 4] = {};
  float out_[HEAD_DIM / 2] = {};
  bool wild_page_ = false;
};

/// Spreads the rows of a pack over the block, four columns to a thread.
template <class Visit>
NEREID_DEVICE void for_each_four_columns(Visit visit) {
  for (int at = 4 * static_cast<int>(threadIdx.x); at < pack_heads * HEAD_DIM; at += 4 * threads) {
    visit(at / HEAD_DIM, at % HEAD_DIM);
  }
}

NEREID_DEVICE void store_output(const DecodeParams& params, const Span& span, int row, int column,
                                const PartialColumns& total) {
  const int head = span.query_head(row);
  if (head < 0) return;
  const float factor = total.mass.is_empty() ? 0 : hw::reciprocal(total.mass.sum);
  const float* sums = total.sums.at;
  *reinterpret_cast<hw::Vector<u32, 2>*>(params.out.row<DTYPE>(span.sequence, 0, head) + column) = {
      hw::pack<DTYPE>(sums[0] * factor, sums[1] * factor),
      hw::pack<DTYPE>(sums[2] * factor, sums[3] * factor)};
  if (column == 0 && params.lse.data != nullptr) {
    *params.lse.row<float>(span.sequence, 0, head) = total.mass.log_sum_exp(params.scale);
  }
}

/// A block shares two spans at most: one that began in an earlier block, and one that begins here.
NEREID_DEVICE Partial& shared_partial(const DecodeParams& params, u32 block, bool begins_here) {
  return static_cast<Partial*>(params.partials)[2 * block + (begins_here ? 1 : 0)];
}

NEREID_DEVICE void merge_warps(const DecodeParams& params, const Shared& shared, const Span& span) {
  for_each_four_columns([&](int row, int column) {
    const PartialColumns total = merge<NUM_WARPS>(
        NUM_WARPS, params.scale, [&](int warp) { return shared.partials[warp].get(row, column); });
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
      store_output(params, span, row, column, merge<16>(count, params.scale, part));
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
    WarpAttention attention(params, span);
    for (int tile = span.begin + warp; tile < span.end; tile += NUM_WARPS) {
      attention.attend(stream, tile);
    }
    attention.write(shared.partials[warp]);
    hw::sync_block();
    merge_warps(params, shared, span);
    hw::sync_block();
    if (span.tiles_after == 0) break;
    span = schedule.after(span);
  }
  if (schedule.first().begin != 0 || !span.is_whole()) merge_blocks(params, shared, schedule, span);
}

}  // namespace nereid::kernel
