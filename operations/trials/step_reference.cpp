// A step as the append and the attention that it stands for.
#include <algorithm>
#include <bit>

#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/step/call.hpp"
#include "operations/trials/reference.hpp"

namespace nereid {
namespace {

/// Of each token. Padding has no slot, and counts as the first sequence's first token.
struct Places {
  std::vector<std::int64_t> sequences;
  std::vector<double> slots;
  std::vector<double> positions;
};

Places places_of(const Workspace& workspace, const PagedArgs& args) {
  const auto table = workspace.download(args.block_table).integers();
  const auto lengths = workspace.download(args.lengths).integers();
  const auto query_offsets = workspace.download(args.query_offsets).integers();
  const auto page_offsets = workspace.download(args.page_offsets).integers();
  const auto tree = workspace.download(args.tree_mask).integers();
  const std::int64_t tokens = args.q.size(0);
  const std::int64_t page_size = args.cache.k.size(2);
  Places places = {std::vector<std::int64_t>(tokens), std::vector<double>(tokens, -1),
                   std::vector<double>(tokens)};
  for (std::int64_t sequence = 0; sequence < std::ssize(lengths); ++sequence) {
    const std::int64_t start = args.query_offsets ? query_offsets[sequence] : sequence;
    const std::int64_t queries = args.query_offsets ? query_offsets[sequence + 1] - start : 1;
    const std::int64_t past = lengths[sequence] - queries;
    const std::int64_t row =
        args.page_offsets ? page_offsets[sequence] : sequence * args.block_table.size(1);
    for (std::int64_t query = 0; query < queries; ++query) {
      const std::int64_t token = start + query;
      const std::int64_t key = past + query;
      const std::int64_t depth =
          args.tree_mask && queries <= 64
              ? std::popcount(tree[token] & ((std::uint64_t{1} << query) - 1))
              : query;
      places.sequences[token] = sequence;
      places.positions[token] = static_cast<double>(past + depth);
      if (key >= 0)
        places.slots[token] =
            static_cast<double>(table[row + key / page_size] * page_size + key % page_size);
    }
  }
  return places;
}

Tensor scales_by_token(Workspace& workspace, const Tensor& given, const Places& places) {
  if (given.rank() != 2 || given.size(0) == 1) return given;
  const HostTensor scales = workspace.download(given);
  std::vector<double> values;
  for (const std::int64_t sequence : places.sequences) {
    for (std::int64_t head = 0; head < given.size(1); ++head)
      values.push_back(scales.at({sequence, head}));
  }
  return workspace.filled(Dtype::f32, {std::ssize(places.sequences), given.size(1)}, values);
}

RopeArgs angles_by_token(Workspace& workspace, RopeArgs rotary, const Places& places) {
  const auto axes = std::ranges::count_if(rotary.sections.pairs, [](int each) { return each > 0; });
  if (!rotary.positions && rotary.cos) {
    for (Tensor* table : {&rotary.cos, &rotary.sin}) *table = batched(*table, 3).transpose(0, 1);
    return rotary;
  }
  if (!rotary.positions) {
    rotary.positions = workspace.filled(
        Dtype::i64, {std::max<std::int64_t>(axes, 1), std::ssize(places.positions)},
        places.positions);
  }
  if (axes == 0) {
    rotary.positions = batched(rotary.positions, 2).transpose(0, 1);
  } else {
    rotary.positions = rotary.positions.rank() == 2 ? rotary.positions.unsqueeze(2)
                                                    : rotary.positions.transpose(1, 2);
  }
  return rotary;
}

/// The step's queries as the append kernel transforms them. It writes nothing of the step's.
Tensor queries_by_kernel(Workspace& workspace, StepArgs args) {
  PagedArgs& attention = args.attention;
  const auto& [q, cache] = std::tie(attention.q, attention.cache);
  if (!args.rotary && !args.q_norm) return q.unsqueeze(0);
  const auto size = [](const Tensor& tensor, int axis) {
    return static_cast<int>(tensor.size(axis));
  };
  const PagedPlan plan(workspace.runtime(),
                       {q.dtype(), size(q, 1), size(cache.k, 1), size(q, 2), size(cache.k, 2),
                        cache.k.dtype(), size(cache.v, 3)},
                       workspace.stream());
  args.slots = workspace.filled(Dtype::i32, {q.size(0)}, std::array{-1.0});
  attention.out = workspace.poisoned(q.dtype(), {q.size(0), q.size(1), cache.v.size(3)});
  attention.shared_prefixes = false;
  const Tensor memory = workspace.poisoned(q.dtype(), {q.elements()});
  const Tensor transformed = append_alone(plan, args, memory.data(), nullptr, workspace.stream());
  workspace.runtime().synchronize(workspace.stream());
  return transformed;
}

}  // namespace

Tensor append_alone(const PagedPlan& plan, const StepArgs& args, void* memory, const Config* config,
                    Stream stream) {
  StepCall call(plan.state().shape, args);
  kernel::PagedParams params;
  std::ignore = describe_paged(params, plan, call.attention());
  call.place_queries(params, [&](std::size_t /*bytes*/) { return memory; });
  call.write(plan.state().select(append_kernel(), call.append_key(), config, stream), params,
             stream);
  return call.transformed_queries(memory);
}

AppendArgs append_of(Workspace& workspace, const StepArgs& args) {
  const PagedArgs& attention = args.attention;
  const Places places = places_of(workspace, attention);
  AppendArgs call = {
      .k = args.k.unsqueeze(1),
      .v = args.v.unsqueeze(1),
      .cache = attention.cache,
      .slots = args.slots ? batched(args.slots, 2).transpose(0, 1)
                          : workspace.filled(Dtype::i64, {args.k.size(0), 1}, places.slots)};
  if (args.k.dtype() != attention.cache.k.dtype()) {
    call.scales.k = scales_by_token(workspace, attention.scales.k, places);
    call.scales.v = scales_by_token(workspace, attention.scales.v, places);
  }
  if (args.rotary) call.rotary = angles_by_token(workspace, *args.rotary, places);
  return call;
}

AttentionReference attention_reference_for(Workspace& workspace, const StepArgs& args) {
  PagedArgs attention = args.attention;
  attention.q = transformed_queries(workspace, args, queries_by_kernel(workspace, args));
  return reference_for(workspace, attention);
}

}  // namespace nereid
