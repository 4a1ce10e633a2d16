// Tells the prefill main loops where the queries, pages and outputs of a paged batch are.
#pragma once

#include "kernel_templates/attention/hopper/query_copy.cuh"
#include "kernel_templates/paged/prefill/split_kv.cuh"

namespace nereid::kernel {

/// In the first, each `PrefixJob` stands as a sequence, whose queries are its list of tokens.
enum class Pass : u8 { prefixes, prefill };

class PagedJob {
 public:
  static constexpr bool is_ragged = true;

  NEREID_DEVICE PagedJob(const PagedParams& params, Pass pass, StaticTile& own)
      : params_(params), pass_(pass), static_(own), is_split_(!on_prefixes() && own.is_split()) {}

  [[nodiscard]] NEREID_DEVICE const ScoreParams& score() const { return params_.score; }
  [[nodiscard]] NEREID_DEVICE int kv_heads() const { return params_.kv_heads; }
  [[nodiscard]] NEREID_DEVICE int sequences() const {
    return on_prefixes() ? params_.prefixes->job_count : params_.batch.sequences;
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
      const auto [sequence, table_start, capacity] = read_sequence(params_.batch, index);
      tile.sequence = sequence;
      tile.key_start = table_start;
      if (params_.batch.is_decoded(sequence.queries)) tile.sequence.queries = 0;
    }
    return tile;
  }

  NEREID_DEVICE void complete(QueryTile& tile, u32 /*rank*/) const {
    if (on_prefixes()) {
      const auto [leader, table_start, capacity] =
          read_sequence(params_.batch, tile.sequence.index);
      tile.key_start = table_start;
      tile.is_faulty = capacity < tile.seen.end;
      if (tile.is_faulty) tile.seen = {};
    } else {
      tile.seen = tile.find_seen_keys(score());
      tile.is_faulty = !is_valid(score(), tile.sequence);
      if (is_split_) tile.narrow(uniform(static_.part), uniform(static_.parts));
      if (is_split_ && threadIdx.x == (USE_WGMMA ? decode_threads : 0)) static_.tile = tile;
    }
    if (tile.is_faulty) params_.faults->length = 1;
    if (!on_prefixes() &&
        overflows_tree(score(), tile.sequence, tile.first_query, tile.end_query())) {
      params_.faults->tree = 1;
      tile.is_faulty = true;
    }

    bool out_of_range = false;
    for (i64 key = tile.seen.begin / PAGE_SIZE * PAGE_SIZE + i64{lane_index()} * PAGE_SIZE;
         key < tile.seen.end; key += i64{warp_size} * PAGE_SIZE) {
      out_of_range |= page_in_pool(tile, static_cast<int>(key)) < 0;
    }
    if (!hw::any(out_of_range && tile.seen.begin < tile.seen.end)) return;
    params_.faults->page = 1;
    tile.is_faulty = true;
  }

  static NEREID_DEVICE KeyTiles key_tiles(const QueryTile& tile) { return tile.walk(); }

  static NEREID_DEVICE void restore_constants(QueryTile& tile) {
    if constexpr (slices == 1) tile.slice = 0;
  }

  /// Blocks wait for the prefixes, so those tiles are dynamic: a block may have yet to start.
  [[nodiscard]] NEREID_DEVICE u32 first_rank() const {
    if (is_static()) return static_.rank;
    return hw::take_ticket(&params_.counters->tickets[static_cast<int>(pass_)]);
  }
  [[nodiscard]] NEREID_DEVICE u32 rank_after(u32 /*rank*/) const {
    return is_static() ? ~0U : first_rank();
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
                           const SoftmaxState (&states)[2]) {
    rows_done_ += tile.rows();
    const auto state = [&](int which) {
      return SoftmaxState{states[which].running_max,
                          tile.is_faulty ? not_a_number : states[which].sum};
    };
    // With no branch before it, this hides behind the next tile's exponentials.
    NEREID_UNROLL
    for (int which = 0; which < 2 && !on_prefixes(); ++which) {
      QueryRow row = tile.row(index + 8 * which);
      if (is_split_) row.query = row.sequence.queries;
      store_row<Interleave>(score(), {params_.out, false}, {params_.lse, false}, row, tile.slice,
                            accumulator, which, state(which));
    }
    if (!on_prefixes() && !is_split_) return;
    NEREID_UNROLL
    for (int which = 0; which < 2; ++which) {
      const QueryRow row = tile.row(index + 8 * which);
      PartialRow* to = on_prefixes()
                           ? prefix_row(params_, tile.out_start + row.query, row.head, tile.slice)
                           : static_.store(params_).part(static_.part) + index + 8 * which;
      if (row.exists()) to->take<Interleave>(accumulator, which, state(which));
    }
  }

  /// One consumer calls it, once the block has left the loop.
  NEREID_DEVICE void publish() const {
    if (on_prefixes() && rows_done_ != 0)
      hw::add_to_count(&params_.counters->prefix_rows, rows_done_);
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

  NEREID_DEVICE void expect_queries(const QueryTile& tile) const {
    if (QUERY_STAGES == 1 && !on_prefixes())
      prefetch_query_box(params_.q_map, queries_of(tile), tile.first_head);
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
  [[nodiscard]] NEREID_DEVICE bool on_prefixes() const {
    return PREFIXES && (!RAGGED || pass_ == Pass::prefixes);
  }

  [[nodiscard]] NEREID_DEVICE bool is_static() const {
    return !on_prefixes() && static_.parts != 0;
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
  StaticTile& static_;
  bool is_split_;
  u32 rows_done_ = 0;
  u32 spare_phase_ = 0;
  hw::Mbarrier* unannounced_ = nullptr;
};

}  // namespace nereid::kernel
