// Merges the partial results of a work range, and writes its output: first those of a block's
// warps, and then, under split-KV, those of the blocks. This is the tail of a launch, where every
// instruction adds to its time.
//
// Constants: MIXED (the kernel prefills too).
#pragma once

#include "kernel_templates/attention/core/split_kv.cuh"
#include "kernel_templates/paged/decode/work_range.cuh"
#include "kernel_templates/paged/schedule/costs.h"

namespace nereid::kernel {

constexpr int decode_threads = NUM_WARPS * warp_size;

/// What a query has from one part of a shared prefix.
NEREID_DEVICE PartialRow* prefix_row(const PagedParams& params, int slot, int head, int slice) {
  return static_cast<PartialRow*>(params.prefix_rows) +
         ((i64{slot} * params.kv_heads * GROUP + head) * slices + slice);
}

/// The parts of the blocks from `first_block` on. Each block has room for two ranges: one that
/// began in an earlier block, and then one that begins there.
NEREID_DEVICE WorkspaceStore workspace_from(const PagedParams& params, u32 first_block, int row,
                                            int first_offset) {
  constexpr int step = 2 * most_range_rows;
  return {static_cast<PartialRow*>(params.partials) + (first_block * step + row), step,
          first_offset};
}

/// Each query tile of the range is merged by its own warps.
class RangeMerge {
 public:
  NEREID_DEVICE RangeMerge(const PagedParams& params, const WorkRange& range)
      : params_(params), own_(range.of_warp(warp())) {}

  /// If the range has all the keys, the result is the output. Otherwise it goes to `part(row)`.
  template <class Part>
  NEREID_DEVICE void merge_warps(PartialRow (&of_warp)[NUM_WARPS][decode_rows], bool is_whole,
                                 Part part) const {
    const int step = decode_rows << own_.heads_log2;
    const WorkspaceStore warps = {of_warp[own_.head_of(warp())], step, 0};
    join<hw::max(NUM_WARPS - 1, 1)>(
        warps, NUM_WARPS >> own_.heads_log2, [&](int row, int column, const auto& total) {
          is_whole ? store(row, column, total) : part(row)->set(column, total);
        });
  }

  /// In a cluster, each block sends a row to the one that merges it, which saves a round trip and a
  /// barrier over reading the others' rows. All blocks of the cluster must have started.
  static NEREID_DEVICE PartialRow* in_inbox(PartialRow* inbox, int row) {
    return &hw::in_block(inbox[blockIdx.x * inbox_rows_each() + (row >> owners_log2())],
                         row & ((1 << owners_log2()) - 1));
  }

  NEREID_DEVICE void merge_cluster(PartialRow* inbox) const {
    const auto block = static_cast<int>(blockIdx.x);
    const int owners = 1 << owners_log2();
    hw::sync_cluster();
    const int rows = block < owners ? (own_.most_rows() - block + owners - 1) >> owners_log2() : 0;
    merge_tiles<1, most_cluster_blocks - 1>(WorkspaceStore{inbox, inbox_rows_each(), 0},
                                            static_cast<int>(gridDim.x), rows, scale(), {},
                                            [&](int row, int column, const auto& total) {
                                              store(row * owners + block, column, total);
                                            });
  }

  NEREID_DEVICE void merge_blocks(const WorkspaceStore& blocks, int parts) const {
    join<MIXED ? 12 : 16>(
        blocks, parts, [&](int row, int column, const auto& total) { store(row, column, total); });
  }

  /// For the blocks that split the range, or for one of them.
  [[nodiscard]] NEREID_DEVICE WorkspaceStore workspace(u32 first_block, bool begins_there) const {
    return workspace_from(params_, first_block, own_.head_of(warp()) * decode_rows,
                          begins_there ? most_range_rows : 0);
  }

 private:
  static NEREID_DEVICE int warp() { return static_cast<int>(threadIdx.x / warp_size); }

  static NEREID_DEVICE int owners_log2() { return floor_log2(static_cast<float>(gridDim.x)); }
  static NEREID_DEVICE int inbox_rows_each() {
    return (decode_rows + (1 << owners_log2()) - 1) >> owners_log2();
  }

  /// A thread takes more columns if that saves it iterations. The mixed kernel makes do with one
  /// width between the two, which takes a tenth off its compile.
  template <int Batch, class Finish>
  NEREID_DEVICE void join(const WorkspaceStore& from, int parts, Finish finish) const {
    constexpr int narrow = MIXED ? hw::power_of_two_factor(slice_width / 4, 2) : 1;
    constexpr bool may_be_wide =
        !MIXED && most_heads_per_block * decode_rows * slice_width > 4 * decode_threads;
    const int rows = own_.most_rows();
    const Worker worker = {static_cast<u32>((warp() >> own_.heads_log2) * warp_size + lane_index()),
                           u32{decode_threads} >> own_.heads_log2};
    if (may_be_wide && rows * slice_width > 4 * static_cast<int>(worker.count))
      return merge_tiles<wide_quads, ceil_div(Batch, 4)>(from, parts, rows, scale(), worker,
                                                         finish);
    if (!MIXED && Batch > 8 && parts <= 5)  // Empty places of a batch cost as much as parts.
      return merge_tiles<1, 4>(from, parts, rows, scale(), worker, finish);
    merge_tiles<narrow, ceil_div(Batch, narrow)>(from, parts, rows, scale(), worker, finish);
  }

  [[nodiscard]] NEREID_DEVICE float scale() const {
    return remaining_scale(params_.score, own_.sequence, own_.kv_head() * GROUP) * log2_e;
  }

  template <int Quads>
  NEREID_DEVICE void store(int index, int column, PartialColumns<Quads> total) const {
    const QueryRow row = own_.row(index);
    if (PREFIXES && own_.keys.begin != 0 && row.exists()) {
      const SharedPrefix share = prefix_of(params_, own_.sequence);
      total = merge<8>(total, column, share.parts, scale(), [&](int part) {
        return prefix_row(params_, share.first_slot + part * share.slot_stride + row.query,
                          row.head, own_.slice());
      });
    }
    store_columns(params_.score, {params_.out, false}, {params_.lse, false}, row,
                  own_.slice() * slice_width + column, total);
  }

  const PagedParams& params_;
  WorkRange own_;
};

}  // namespace nereid::kernel
