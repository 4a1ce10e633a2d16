// Tells the prefill main loops where the queries, pages and outputs of a paged batch are.
#pragma once

#include "kernel_templates/attention/hopper/query_copy.cuh"
#include "kernel_templates/paged/decode/mainloop.cuh"

namespace nereid::kernel {

/// A block's part in the prefill main loops. It lives in shared memory.
struct PrefillRanks {
  PrefillOrder order;
  u32 static_ranks;  // Each is the first of one block. The others come from a counter.
  u32 own_rank;      // If it is one of those.
  int last_slot;     // Of the parts of split tiles that it has taken, or -1.
  u32 taken[2];      // For each pass, what it adds to `PagedCounters::finished`.
};

/// It lies before a part's rows. The block that computes a part also takes a share of the merge.
struct PartHeader {
  QueryTile tile;
  int earlier_slot;  // Of the same block, or -1.
};
static_assert(sizeof(PartHeader) <= sizeof(PartialRow));

/// In the pass over prefixes, each `PrefixJob` stands as a sequence, whose queries are its list of
/// tokens. A tile's `out_start` is its slot for partial results, or -1.
class PagedJob {
 public:
  static constexpr bool is_ragged = true;
  static constexpr int part_rows = TILE_HEIGHT + 1;

  NEREID_DEVICE PagedJob(const PagedParams& params, Pass pass, PrefillRanks& share)
      : params_(params), pass_(pass), share_(share) {}

  [[nodiscard]] NEREID_DEVICE const ScoreParams& score() const { return params_.score; }
  [[nodiscard]] NEREID_DEVICE int kv_heads() const { return params_.kv_heads; }
  /// The prefill pass goes over its sequences twice, if some are long and some are not.
  [[nodiscard]] NEREID_DEVICE int sequences() const {
    if (on_prefixes()) return params_.prefixes->job_count;
    return share_.order.sequences * (share_.order.long_keys < 0 ? 1 : 2);
  }

  // The schedule.

  [[nodiscard]] NEREID_DEVICE QueryTile sequence_at(int index) const {
    QueryTile tile = {};
    if (on_prefixes()) {
      const PrefixJob job = params_.prefixes->jobs[index];
      tile.sequence = {job.leader, job.first_token, job.tokens, job.end};
      tile.seen = {job.begin, job.end};
      tile.out_start = job.first_slot;
    } else {
      const PrefillOrder& order = share_.order;
      const bool wants_long = index < order.sequences;
      const auto [sequence, table_start, capacity] = read_sequence(
          params_.batch, order.first_sequence + index - (wants_long ? 0 : order.sequences));
      tile.sequence = sequence;
      tile.key_start = table_start;
      if (params_.batch.is_decoded(sequence.queries) ||
          (WarpBatch{params_}.longest_tile(sequence) > order.long_keys) != wants_long)
        tile.sequence.queries = 0;
    }
    return tile;
  }

  [[nodiscard]] NEREID_DEVICE u32 tile_of(u32 rank) const {
    return on_prefixes() ? rank : share_.order.tile_of<WarpBatch>(rank);
  }

  NEREID_DEVICE void complete(QueryTile& tile, u32 rank) const {
    if (on_prefixes()) {
      const auto [leader, table_start, capacity] =
          read_sequence(params_.batch, tile.sequence.index);
      tile.key_start = table_start;
      tile.is_faulty = capacity < tile.seen.end;
      if (tile.is_faulty) tile.seen = {};
    } else {
      tile.seen = tile.find_seen_keys(score());
      tile.is_faulty = !is_valid(score(), tile.sequence);
      tile.out_start = INVARIANT ? -1 : share_.order.slot_of(rank);
      if (tile.out_start >= 0) {
        const auto parts = static_cast<int>(share_.order.parts);
        tile.narrow(tile.out_start - quotient<WarpBatch>(tile.out_start, parts) * parts, parts);
      }
    }
    if (tile.is_faulty) params_.faults->length = 1;
    if (!on_prefixes() &&
        overflows_tree(score(), tile.sequence, tile.first_query, tile.end_query())) {
      params_.faults->tree = 1;
      tile.is_faulty = true;
    }
    if constexpr (!USE_WGMMA || is_f32) take_on(tile);
  }

  static NEREID_DEVICE KeyTiles key_tiles(const QueryTile& tile) { return tile.walk(); }

  static NEREID_DEVICE void restore_constants(QueryTile& tile) {
    if constexpr (slices == 1) tile.slice = 0;
  }

  [[nodiscard]] NEREID_DEVICE u32 first_rank() const {
    return !on_prefixes() && share_.own_rank < share_.static_ranks ? share_.own_rank
                                                                   : rank_after(0);
  }
  [[nodiscard]] NEREID_DEVICE u32 rank_after(u32 /*rank*/) const {
    const u32 given = on_prefixes() ? 0 : share_.static_ranks;
    if (!on_prefixes() && given >= share_.order.ranks) return given;
    return given + hw::take_ticket(&params_.counters->tickets[static_cast<int>(pass_)]);
  }
  static NEREID_DEVICE void finish(u32 /*rank*/, u32 /*tiles*/) {}

  // Rows.

  [[nodiscard]] NEREID_DEVICE QueryRow row(const QueryTile& tile, int index) const {
    const QueryRow listed = tile.row(index);
    if (!on_prefixes()) return listed;
    const PrefixToken token =
        params_.prefixes
            ->tokens[tile.sequence.start + hw::min(listed.query, tile.sequence.queries - 1)];
    Sequence sequence = read_sequence(params_.batch, token.sequence).sequence;
    // Padding, and the rows of a plan that no longer fits, see nothing and read nothing.
    if (!listed.exists() || token.query >= sequence.queries) return {{0, 0, 1, 0}, listed.head, 1};
    return {sequence, listed.head, token.query};
  }

  [[nodiscard]] NEREID_DEVICE RowFinder queries() const { return {params_.q, false}; }

  template <int Interleave>
  NEREID_DEVICE void store(const QueryTile& tile, int index,
                           const float (&accumulator)[out_columns / 2],
                           const SoftmaxState (&states)[2]) const {
    const bool is_part = !INVARIANT && tile.out_start >= 0;
    const auto state = [&](int which) {
      return SoftmaxState{states[which].running_max,
                          tile.is_faulty ? not_a_number : states[which].sum};
    };
    // With no branch before it, this hides behind the next tile's exponentials.
    NEREID_UNROLL
    for (int which = 0; which < 2 && !on_prefixes(); ++which) {
      QueryRow row = tile.row(index + 8 * which);
      if (is_part) row.query = row.sequence.queries;
      store_row<Interleave>(score(), {params_.out, false}, {params_.lse, false}, row, tile.slice,
                            accumulator, which, state(which));
    }
    if (!is_part) return;
    NEREID_UNROLL
    for (int which = 0; which < 2; ++which) {
      const QueryRow row = tile.row(index + 8 * which);
      PartialRow* to = on_prefixes()
                           ? prefix_row(params_, tile.out_start + row.query, row.head, tile.slice)
                           : part_in(tile.out_start) + index + 8 * which;
      if (row.exists()) to->take<Interleave>(accumulator, which, state(which));
    }
  }

  /// One consumer calls it, once the block has left the loop.
  NEREID_DEVICE void publish() const {
    if (taken() != 0)
      hw::add_to_count(&params_.counters->finished[static_cast<int>(pass_)], taken());
  }

  [[nodiscard]] NEREID_DEVICE PartialRow* part_in(int slot) const {
    return static_cast<PartialRow*>(params_.prefill_rows) + (slot * part_rows + 1);
  }
  [[nodiscard]] NEREID_DEVICE PartHeader& header_in(int slot) const {
    return *reinterpret_cast<PartHeader*>(part_in(slot) - 1);
  }

  // Loads for the mma.sync and f32 main loops.

  [[nodiscard]] NEREID_DEVICE const Rows& k() const { return params_.pool.k; }
  [[nodiscard]] NEREID_DEVICE const Rows& v() const { return params_.pool.v; }

  struct KeyRows {
    const PagedJob& job;
    const QueryTile& tile;
    const Rows& pool;

    [[nodiscard]] NEREID_DEVICE KvRow at(int first_key, int row) const {
      const int key = first_key + row;
      const int page = touches(tile.seen, key, 1) ? job.page_in_pool(tile, key) : -1;
      return {
          pool.row<KV_DTYPE>(hw::max(page, 0), static_cast<u32>(key) % PAGE_SIZE, tile.kv_head()),
          page >= 0};
    }
  };

  [[nodiscard]] NEREID_DEVICE KeyRows key_rows(const QueryTile& tile, const Rows& pool) const {
    return {*this, tile, pool};
  }

  // Loads for the Hopper main loop.

  static NEREID_DEVICE void expect_first_tile(const QueryTile& /*tile*/) {}

  NEREID_DEVICE void expect_queries(QueryTile& tile) const {
    if (!on_prefixes()) prefetch_query_box(params_.q_map, queries_of(tile), tile.first_head);
    hw::sync_warp();
    take_on(tile);
  }

  NEREID_DEVICE void load_queries(const QueryTile& tile, u8* to, hw::Mbarrier& full) const {
    if (!on_prefixes())
      return load_query_box(to, params_.q_map, queries_of(tile), tile.first_head, full);
    // The rows of a prefix's tile lie all over q.
    constexpr int columns = HEAD_DIM * sizeof(DTYPE) / kv_bytes;
    gather_tile<TILE_HEIGHT, hw::round_up(columns, step_bytes / kv_bytes)>(
        to, params_.q, 0, columns, [&](int index) {
          const QueryRow id = row(tile, index);
          return KvRow{reinterpret_cast<const KV_DTYPE*>(queries().at<DTYPE>(id)), id.exists()};
        });
    hw::commit_copies();
    announce_copies<0>(full);
  }

  template <class Stage>
  NEREID_DEVICE void load_keys(const QueryTile& tile, int first_key, u8* to, Stage stage) {
    if constexpr (!USE_TMA)
      return gather<padded_keys>(tile, first_key, to, k(), 0, HEAD_DIM, stage());
    load_pages<HEAD_DIM>(tile, first_key, to, params_.k_map, 0, stage);
  }

  /// Values on the edge of the sequence are announced only once the stale ones are cleared.
  template <class Stage>
  NEREID_DEVICE void load_values(const QueryTile& tile, int first_key, u8* to, hw::Mbarrier& spare,
                                 Stage stage) {
    const int column = tile.slice * slice_width;
    if constexpr (!USE_TMA)
      return gather<out_columns>(tile, first_key, to, v(), column, VALUE_DIM, stage());
    const bool ends_stale = hw::round_up(tile.seen.end, piece) > tile.sequence.keys;
    const bool on_edge = is_inside_piece(tile.seen.begin - first_key) ||
                         (ends_stale && is_inside_piece(tile.seen.end - first_key));
    hw::Mbarrier* full = nullptr;
    load_pages<slice_width>(tile, first_key, to, params_.v_map, column, [&]() -> auto& {
      full = &stage();
      return on_edge ? spare : *full;
    });
    if (!on_edge) return;
    spare.wait(spare_phase_);
    spare_phase_ ^= 1;
    clear_values_outside<TILE_WIDTH>(to, tile.seen.begin - first_key, tile.seen.end - first_key);
    if (hw::elect_one()) full->arrive();
  }

 private:
  [[nodiscard]] NEREID_DEVICE u32& taken() const { return share_.taken[static_cast<int>(pass_)]; }

  [[nodiscard]] NEREID_DEVICE bool on_prefixes() const {
    return PREFIXES && (!RAGGED || pass_ == Pass::prefixes);
  }

  /// One warp calls it, or all on mma.sync. On Hopper the scheduler's warp has no registers for it.
  NEREID_DEVICE void take_on(QueryTile& tile) const {
    if (lane_index() == 0 && (USE_WGMMA || threadIdx.x == 0)) {
      if (on_prefixes()) {
        taken() += tile.rows();
      } else if (!INVARIANT && tile.out_start >= 0) {
        ++taken();
        header_in(tile.out_start) = {tile, share_.last_slot};
        share_.last_slot = tile.out_start;
      }
    }
    check_pages(tile);
  }

  /// It also brings the tile's part of the table to L1.
  NEREID_DEVICE void check_pages(QueryTile& tile) const {
    if (tile.seen.begin >= tile.seen.end) return;
    constexpr u32 in_flight = 4;
    const u32 last = static_cast<u32>(tile.seen.end - 1) / PAGE_SIZE;
    u32 highest = 0;  // Unsigned, what is negative is too high.
    NEREID_NO_UNROLL
    for (u32 page = static_cast<u32>(tile.seen.begin) / PAGE_SIZE + lane_index(); page <= last;
         page += in_flight * warp_size) {
      NEREID_UNROLL
      for (u32 i = 0; i < in_flight; ++i) {
        const u32 key = hw::min(page + i * warp_size, last) * PAGE_SIZE;
        highest = hw::max<u32>(highest, page_of(params_.batch, tile.key_start, key));
      }
    }
    if (!hw::any(highest >= static_cast<u32>(params_.pool.pages))) return;
    params_.faults->page = 1;
    tile.is_faulty = true;
  }

  [[nodiscard]] NEREID_DEVICE BoxStart queries_of(const QueryTile& tile) const {
    return BoxStart::of_packed_queries(tile, params_.batch.queries);
  }

  static NEREID_DEVICE bool is_inside_piece(int row) {
    return row > 0 && row < TILE_WIDTH && row % piece != 0;
  }

  /// Gives -1, which arrives as zeros, for a page id outside the pool.
  [[nodiscard]] NEREID_DEVICE int page_in_pool(const QueryTile& tile, int key) const {
    const int page = page_of(params_.batch, tile.key_start, key);
    return page >= 0 && page < params_.pool.pages ? page : -1;
  }

  template <int Pending>
  static NEREID_DEVICE void announce_copies(hw::Mbarrier& full) {
    hw::wait_for_copies<Pending>();
    hw::fence_async_proxy();
    hw::sync_warp();
    if (hw::elect_one()) full.arrive();
  }

  /// For pages too small for TMA. A stage is announced once the next has been asked for, which
  /// hides its latency.
  template <int Padded>
  NEREID_DEVICE void gather(const QueryTile& tile, int first_key, u8* to, const Rows& pool,
                            int first_column, int end_column, hw::Mbarrier& full) {
    gather_tile<TILE_WIDTH, Padded>(to, pool, first_column, end_column, [&](int row) {
      return key_rows(tile, pool).at(first_key, row);
    });
    hw::commit_copies();
    if (unannounced_ != nullptr) announce_copies<1>(*unannounced_);
    const bool is_last = first_key == tile.key_tiles().first * TILE_WIDTH;
    unannounced_ = is_last ? nullptr : &full;
    if (is_last) announce_copies<0>(full);
  }

  template <int Columns, class Stage>
  NEREID_DEVICE void load_pages(const QueryTile& tile, int first_key, const u8* to,
                                const hw::TensorMap& map, int column, Stage stage) const {
    const auto page_at = [&](int row) {
      const bool seen = row < TILE_WIDTH && touches(tile.seen, first_key + row, piece);
      return seen ? page_in_pool(tile, first_key + row) : -1;
    };
    int page = page_at(lane_index() * piece);  // Before the wait, which hides its latency.
    hw::Mbarrier& full = stage();
    if (hw::elect_one()) full.arrive_expecting(tile_bytes(TILE_WIDTH, Columns * kv_bytes));
    hw::sync_warp();
    for (int row = lane_index() * piece; row < TILE_WIDTH;
         row += warp_size * piece, page = page_at(row)) {
      const int token = static_cast<int>(static_cast<u32>(first_key + row) % PAGE_SIZE);
      load_slabs<TILE_WIDTH, Columns, KV_DTYPE>(to + row * line_bytes, map,
                                                {page, token, tile.kv_head(), column}, full,
                                                hw::Reuse::likely);
    }
  }

  const PagedParams& params_;
  Pass pass_;
  PrefillRanks& share_;
  u32 spare_phase_ = 0;
  hw::Mbarrier* unannounced_ = nullptr;
};

}  // namespace nereid::kernel
