// Finds the sequences that begin with the same pages, and plans the prefix pass over those.
//
// A block for each sequence picks the prefix that saves it the most reading, and the first sequence
// that also has it, as leader. The last block to finish groups equal picks and cuts them into jobs.
//
// Constants: GROUP, PAGE_SIZE, RAGGED and NUM_WARPS.
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/common/warp.cuh"
#include "kernel_templates/hw/cuda.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/paged/batch.cuh"

namespace nereid::kernel {

constexpr int threads = NUM_WARPS * warp_size;
constexpr int most = max_sharing_sequences;

/// A pick holds the prefix in units, above the leader. 0 is none.
constexpr u32 make_pick(int units, int leader) { return units * most + leader; }
constexpr int units_of(u32 pick) { return static_cast<int>(pick / most); }
constexpr int leader_of(u32 pick) { return static_cast<int>(pick % most); }

/// What is known of a sequence, and if it is the first of its group, of the group.
struct Member {
  int first;          // Of its group.
  int tokens_before;  // In its group.
  int tokens;         // Of the group, or 0 if it is alone.
  int first_token;
  int first_slot;
  int parts;
};

/// First the units in common with the block's sequence; later a pick and the queries.
using Entry = hw::Vector<int, 2>;

struct Shared {
  Entry entries[most];
  Member members[most];
  int warp_results[NUM_WARPS];
};
static_assert(sizeof(Shared) <= prefix_shared_bytes);

NEREID_DEVICE int block_max(Shared& shared, int value) {
  value = hw::warp_max(value);
  hw::sync_block();
  if (lane_index() == 0) shared.warp_results[threadIdx.x / warp_size] = value;
  hw::sync_block();
  return hw::warp_max(shared.warp_results[lane_index() % NUM_WARPS]);
}

template <class Visit>
NEREID_DEVICE void for_each_sequence(Visit visit) {
  for (u32 index = threadIdx.x; index < gridDim.x; index += threads) visit(static_cast<int>(index));
}

/// In batches, so that the loads overlap. Entries past the last sequence hold 0.
template <class Visit>
NEREID_DEVICE void for_each_entry(const Shared& shared, Visit visit) {
  constexpr int batch = 16;
  for (int first = 0; first < static_cast<int>(gridDim.x); first += batch) {
    NEREID_UNROLL
    for (int i = 0; i < batch; ++i) visit(first + i, shared.entries[first + i]);
  }
}

/// Only what lies before a sequence's queries can be shared, since all of them see all of that.
NEREID_DEVICE int sharable_units(const PagedBatch& batch, const Sequence& sequence) {
  const bool takes_part = sequence.queries != 0 && batch.is_decoded(sequence.queries);
  return takes_part ? hw::min(hw::max(sequence.position_of(0), 0) / prefix_unit, (1 << 21) - 1) : 0;
}

/// Narrows down how many units two sequences have in common. It takes equal pages to mean that all
/// before them are equal too; `choose` then checks its pick.
struct Search {
  const PagedBatch& batch;
  int own_start;
  int other_start;
  int low;
  int high;

  [[nodiscard]] NEREID_DEVICE bool is_open() const { return low < high; }

  NEREID_DEVICE void probe(int units) {
    if (units <= low || units > high) return;
    const int key = units * prefix_unit - 1;
    const bool equal = page_of(batch, own_start, key) == page_of(batch, other_start, key);
    low = equal ? units : low;
    high = equal ? high : units - 1;
  }
};

/// Each lane has another sequence. Their probes lie all over the table, so they are kept few: the
/// first settles most pairs, and the rest mostly end as one does that the warp searches together.
NEREID_DEVICE int units_in_common(Search search) {
  search.probe(1);
  const u32 open = hw::ballot(search.is_open());
  if (open == 0) return search.low;

  const int lane = lowest_bit(open);
  Search sample = {search.batch, search.own_start, from_lane(search.other_start, lane), 1,
                   from_lane(search.high, lane)};
  while (sample.is_open()) {
    sample.probe(sample.low + 1 + lane_index() * ceil_div(sample.high - sample.low, warp_size));
    sample.high = hw::warp_min(sample.high);
    sample.low = hw::min(hw::warp_max(sample.low), sample.high);
  }
  search.probe(sample.low);
  search.probe(sample.low + 1);
  while (search.is_open()) search.probe((search.low + search.high + 1) / 2);
  return search.low;
}

NEREID_DEVICE int most_saving_units(Shared& shared, int sequences) {
  const int whole_warps = hw::round_up(sequences, warp_size);
  // With n others, a sequence reads 1/(n + 1) of a prefix.
  int best_saving = 0;
  int best_units = 0;
  for (int index = static_cast<int>(threadIdx.x); index < whole_warps; index += threads) {
    // A warp weighs each distinct length among its candidates.
    int candidate = shared.entries[index].at[0];
    for (int units = hw::warp_max(candidate); units != 0; units = hw::warp_max(candidate)) {
      if (candidate == units) candidate = 0;
      float others = 0;
      for (int other = lane_index(); other < sequences; other += warp_size)
        others += shared.entries[other].at[0] >= units ? 1 : 0;
      const int saving = 512 * units - 512 * units / (static_cast<int>(warp_sum(others)) + 1);
      if (saving <= best_saving) continue;
      best_saving = saving;
      best_units = units;
    }
  }
  return block_max(shared, best_saving == block_max(shared, best_saving) ? best_units : 0);
}

NEREID_DEVICE u32 choose(const PagedBatch& batch, Shared& shared) {
  const PagedSequence own = read_sequence(batch, static_cast<int>(blockIdx.x));
  int longest = 0;
  const int sequences = static_cast<int>(gridDim.x);
  const int whole_warps = hw::round_up(sequences, warp_size);
  for (int index = static_cast<int>(threadIdx.x); index < whole_warps; index += threads) {
    const PagedSequence other = read_sequence(batch, hw::min(index, sequences - 1));
    const bool counts = index < sequences && index != own.sequence.index;
    const int most_units =
        counts ? hw::min(sharable_units(batch, own.sequence), sharable_units(batch, other.sequence))
               : 0;
    const int units = units_in_common({batch, own.table_start, other.table_start, 0, most_units});
    if (index < sequences) shared.entries[index].at[0] = units;
    longest = hw::max(longest, units);
  }
  if (block_max(shared, longest) == 0) return 0;
  const int units = most_saving_units(shared, sequences);

  int leader = own.sequence.index;
  for_each_sequence([&](int other) {
    if (shared.entries[other].at[0] >= units) leader = hw::min(leader, other);
  });
  leader = -block_max(shared, -leader);

  const bool differs = differs_from_leader(batch, own.table_start, leader, units * prefix_unit,
                                           static_cast<int>(threadIdx.x), threads);
  return block_max(shared, differs ? 1 : 0) == 0 ? make_pick(units, leader) : 0;
}

NEREID_DEVICE void form_groups(const PrefixParams& params, Shared& shared) {
  for_each_sequence([&](int index) {
    shared.entries[index] = {static_cast<int>(params.plan->choices[index]),
                             read_sequence(params.batch, index).sequence.queries};
  });
  hw::sync_block();
  for_each_sequence([&](int index) {
    const auto [pick, queries] = shared.entries[index].at;
    Member member = {index, 0, 0, 0, 0, 0};
    const auto count = [&, pick = pick](int other, Entry entry) {
      const int tokens = entry.at[0] == pick ? entry.at[1] : 0;
      member.first = tokens != 0 ? hw::min(member.first, other) : member.first;
      member.tokens += tokens;
      member.tokens_before += other < index ? tokens : 0;
    };
    if (pick != 0) for_each_entry(shared, count);
    if (member.tokens == queries || member.first != index) member.tokens = 0;
    shared.members[index] = member;
  });
  hw::sync_block();
}

/// One warp cuts each group's prefix into parts, so that all blocks have about one tile.
NEREID_DEVICE void plan_jobs(const PrefixParams& params, Shared& shared) {
  constexpr int usual_tile_rows = 128;
  constexpr int least_units = 2;
  constexpr int most_parts = 64;
  constexpr float bytes_that_pay_per_block = 256 * 1024;  // Below that, the extra pass costs more.
  const int sequences = static_cast<int>(gridDim.x);
  const auto units_at = [&](int index) { return units_of(shared.entries[index].at[0]); };

  float steps = 0;
  float saved_units = 0;
  for (int index = lane_index(); index < sequences; index += warp_size) {
    const Member& member = shared.members[index];
    const auto units = static_cast<float>(units_at(index));
    steps += units *
             static_cast<float>(ceil_div(member.tokens * GROUP, usual_tile_rows) * params.kv_heads);
    saved_units += member.first != index ? units : 0;
  }
  const auto blocks = static_cast<float>(params.blocks);
  const bool pays = warp_sum(saved_units) * prefix_unit * static_cast<float>(params.token_bytes) >=
                    bytes_that_pay_per_block * blocks;
  const int units_per_part =
      hw::max(static_cast<int>(hw::min(warp_sum(steps) / blocks, 1e9F) + 0.99F), least_units);

  u32 ends[3] = {};  // Of the jobs, the tokens and the slots.
  int job_count = 0;
  int slot_count = 0;
  for (int first = 0; first < sequences; first += warp_size) {
    const int index = hw::min(first + lane_index(), sequences - 1);
    int tokens = pays && index == first + lane_index() ? shared.members[index].tokens : 0;
    if (!hw::any(tokens != 0)) continue;
    const int units = units_at(index);
    const int parts = tokens == 0 ? 0 : hw::min(hw::max(units / units_per_part, 1), most_parts);
    const int sizes[3] = {parts, tokens, parts * tokens};
    int starts[3];
    for (int i = 0; i < 3; ++i) {
      const u32 end = ends[i] + running_sum(sizes[i]);
      starts[i] = static_cast<int>(end) - sizes[i];
      ends[i] = from_lane(end, warp_size - 1);
    }
    // Members that find no room are decoded like any other sequences.
    const auto [first_job, first_token, first_slot] = starts;
    if (parts == 0 || first_job + parts > max_prefix_jobs) continue;
    tokens = hw::min(tokens,
                     hw::min(max_prefix_tokens - first_token, (params.slots - first_slot) / parts));
    if (tokens < 2) continue;
    shared.members[index] = {index, 0, tokens, first_token, first_slot, parts};
    const auto key_at = [&](int part) { return units * part / parts * prefix_unit; };
    for (int part = 0; part < parts; ++part) {
      params.plan->jobs[first_job + part] = {leader_of(shared.entries[index].at[0]),
                                             key_at(part),
                                             key_at(part + 1),
                                             first_token,
                                             tokens,
                                             first_slot + part * tokens};
    }
    job_count = first_job + parts;
    slot_count = first_slot + parts * tokens;
  }
  job_count = hw::warp_max(job_count);
  slot_count = hw::warp_max(slot_count);
  if (lane_index() != 0) return;
  params.plan->sharing_batch = job_count != 0 ? params.batch.sequences : 0;
  params.plan->job_count = job_count;
  params.plan->slot_count = slot_count;
}

NEREID_KERNEL(nereid_prefixes, threads, 1, PrefixParams) {
  auto& shared = hw::shared_memory<Shared>();
  PrefixPlan& plan = *params.plan;
  for (u32 index = gridDim.x + threadIdx.x; index < most; index += threads)
    shared.entries[index] = {};
  follow_prior_grid();

  const u32 pick = choose(params.batch, shared);
  bool is_last = false;
  if (threadIdx.x == 0) {
    plan.choices[blockIdx.x] = pick;
    is_last = hw::count_arrival(&plan.arrivals) == gridDim.x - 1;
    if (is_last) plan.arrivals = 0;
  }
  if (block_max(shared, is_last ? 1 : 0) == 0) return;

  form_groups(params, shared);
  if (threadIdx.x < warp_size) plan_jobs(params, shared);
  hw::sync_block();
  for_each_sequence([&](int index) {
    const auto [own_pick, queries] = shared.entries[index].at;
    const int before = shared.members[index].tokens_before;
    const Member& group = shared.members[shared.members[index].first];
    const int listed = group.parts == 0 ? 0 : hw::min(queries, group.tokens - before);
    plan.shares[index] = {listed != queries || listed == 0 ? 0 : units_of(own_pick) * prefix_unit,
                          queries,
                          group.first_slot + before,
                          group.tokens,
                          group.parts,
                          leader_of(own_pick)};
    for (int query = 0; query < listed; ++query)
      plan.tokens[group.first_token + before + query] = {index, query};
  });
}

}  // namespace nereid::kernel
