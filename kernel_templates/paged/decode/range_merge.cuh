// Joins the partial results of a span, and writes its output.
//
// Warps merge in shared memory. Where blocks share a span, the last to finish merges theirs, so no
// block waits for another and they need not all be resident at once. This is the tail of a launch,
// where every instruction adds to its time.
//
// Constants: MIXED (the kernel has the tile loop too).
#pragma once

#include "kernel_templates/attention/core/split_kv.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/paged/schedule/work.cuh"

namespace nereid::kernel {

constexpr int decode_threads = NUM_WARPS * warp_size;

using Partial = PartialTile<pack_rows>;
static_assert(sizeof(Partial) == partial_tile_bytes(tile_shape, pack_rows));

/// What the blocks of a cluster send to the one that finishes these runs of four columns: first all
/// of one block's, then the next block's.
struct ClusterInbox {
  static constexpr int all_runs = pack_rows * slice_width / 4;
  PartialColumns<1> parts[all_runs + most_cluster_blocks];
};
static_assert(sizeof(ClusterInbox) == inbox_bytes(VALUE_DIM, pack_rows));

/// What a query has from one part of a shared prefix.
NEREID_DEVICE float* prefix_row(const PagedParams& params, int slot, int head) {
  return params.prefix_rows +
         (i64{slot} * params.kv_heads * GROUP + head) * prefix_row_floats(VALUE_DIM);
}

/// A block's place in the workspace.
NEREID_DEVICE Partial* partials_of(const PagedParams& params, u32 block) {
  return static_cast<Partial*>(params.partials) + 2 * block * most_heads_per_block;
}

/// Counts a block's part as done. Whoever is last leaves the counter at 0 for the next launch.
NEREID_DEVICE bool arrives_last(u32& arrivals, u32 others) {
  const bool is_last = hw::count_arrival(&arrivals) == others;
  if (is_last) arrivals = 0;
  return is_last;
}

class RangeMerge {
 public:
  NEREID_DEVICE RangeMerge(const PagedParams& params, const WorkRange& range)
      : params_(params), range_(range) {}

  NEREID_DEVICE void join_warps(const Partial (&partials)[NUM_WARPS], u32 block) const {
    spread([&]<int Quads>(const WorkRange& own, int pack, int row, int column) {
      const auto part = [&](int turn) {
        return partials[range_.abreast.warp(pack, turn)].template get<Quads>(row, column);
      };
      const auto total = merge<hw::max(NUM_WARPS / Quads - 1, 1)>(
          part(0), range_.abreast.turns() - 1, scale(own), [&](int i) { return part(i + 1); });
      if (range_.is_whole()) return store(own, row, column, total);
      partial_of(block, range_.begin == 0, pack)->set(row, column, total);
    });
  }

  NEREID_DEVICE void join_blocks(u32 first_block, int others) const {
    spread([&]<int Quads>(const WorkRange& own, int pack, int row, int column) {
      const auto first = partial_of(first_block, true, pack)->template get<Quads>(row, column);
      const Partial* second = partial_of(first_block + 1, false, pack);
      const auto part = [&](int i) {
        return second[i * 2 * most_heads_per_block].template get<Quads>(row, column);
      };
      // Empty places of a batch cost as much as parts, and most spans have few.
      store(own, row, column,
            MIXED || Quads > 1 || others <= 4
                ? merge<(MIXED ? 6 : 4)>(first, others, scale(own), part)
                : merge<16>(first, others, scale(own), part));
    });
  }

  /// For a cluster that has the whole span. Each block finishes some of the columns.
  NEREID_DEVICE void join_cluster(const Partial (&partials)[NUM_WARPS], ClusterInbox& inbox) const {
    constexpr u32 per_row = slice_width / 4;
    const int blocks = cluster_blocks();
    const u32 rank = blockIdx.x;
    const u32 each = small_quotient(ClusterInbox::all_runs + blocks - 1, blocks);
    NEREID_NO_UNROLL
    for (u32 run = threadIdx.x; run < ClusterInbox::all_runs; run += decode_threads) {
      const auto part = [&](int warp) {
        return partials[warp].template get<1>(run / per_row, run % per_row * 4);
      };
      const u32 owner = small_quotient(run, each);
      hw::in_block(inbox, owner).parts[run + (rank - owner) * each] =
          merge<hw::max(NUM_WARPS - 1, 1)>(part(0), NUM_WARPS - 1, scale(range_),
                                           [&](int i) { return part(i + 1); });
    }
    hw::sync_cluster();
    NEREID_NO_UNROLL
    for (u32 own = threadIdx.x; own < each; own += decode_threads) {
      const u32 run = rank * each + own;
      if (!range_.row(run / per_row).exists()) break;
      store(range_, run / per_row, run % per_row * 4,
            merge<most_cluster_blocks - 1>(inbox.parts[own], blocks - 1, scale(range_), [&](int i) {
              return inbox.parts[own + (i + 1) * each];
            }));
    }
  }

 private:
  /// Spreads each pack over its own warps. A thread takes more columns if that saves it turns.
  template <class Visit>
  NEREID_DEVICE void spread(Visit visit) const {
    constexpr int most = most_heads_per_block * pack_rows * slice_width;
    const int elements = range_.abreast.packs() * range_.most_rows() * slice_width;
    if (most <= 4 * decode_threads || elements <= 4 * decode_threads) return spread<1>(visit);
    spread<wide_quads>(visit);
  }

  /// The mixed kernel makes do with the width between those two, which takes a tenth off its
  /// compile.
  template <class Visit>
    requires(MIXED != 0)
  NEREID_DEVICE void spread(Visit visit) const {
    spread<hw::power_of_two_factor(slice_width / 4, 2)>(visit);
  }

  template <int Quads, class Visit>
  NEREID_DEVICE void spread(Visit visit) const {
    constexpr u32 per_row = slice_width / 4 / Quads;
    const auto warp = static_cast<int>(threadIdx.x / warp_size);
    const int pack = range_.abreast.pack_of(warp);
    const WorkRange own = range_.beside(pack);
    NEREID_NO_UNROLL
    for (u32 share = range_.abreast.turn_of(warp) * warp_size + lane_index();
         share < range_.most_rows() * per_row; share += range_.abreast.turns() * warp_size) {
      const auto row = static_cast<int>(share / per_row);
      if (own.row(row).exists())
        visit.template operator()<Quads>(own, pack, row, static_cast<int>(share % per_row * 4));
    }
  }

  [[nodiscard]] NEREID_DEVICE float scale(const WorkRange& own) const {
    return remaining_scale(params_.score, own.sequence, own.kv_head() * GROUP) * log2_e;
  }

  /// A block shares two spans at most: one that began in an earlier block, and one that begins
  /// here.
  [[nodiscard]] NEREID_DEVICE Partial* partial_of(u32 block, bool begins_here, int pack) const {
    return partials_of(params_, block) + ((begins_here ? most_heads_per_block : 0) + pack);
  }

  template <int Quads>
  NEREID_DEVICE void store(const WorkRange& own, int index, int in_slice,
                           PartialColumns<Quads> total) const {
    const QueryRow row = own.row(index);
    const int column = own.slice() * slice_width + in_slice;
    if (PREFIXES && own.keys.begin != 0) {
      const PrefixShare share = share_of(params_, own.sequence);
      total = merge<8>(total, share.parts, scale(own), [&](int part) {
        const float* floats =
            prefix_row(params_, share.first_slot + part * share.slot_stride + row.query, row.head);
        return total.read(*reinterpret_cast<const SoftmaxState*>(floats + prefix_sums(VALUE_DIM)),
                          floats + column);
      });
    }
    store_columns(params_.score, {params_.out, false}, {params_.lse, false}, row, column, total);
  }

  const PagedParams& params_;
  const WorkRange& range_;
};

}  // namespace nereid::kernel
