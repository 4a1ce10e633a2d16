#include "operations/trials/paged/reference.hpp"

#include "operations/arguments.hpp"

namespace nereid {

AttentionReference reference_for(const Workspace& workspace, const PagedArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const auto table = workspace.download(args.block_table).integers();
  const auto lengths = workspace.download(args.lengths).integers();
  const auto query_offsets = workspace.download(args.query_offsets).integers();
  const auto page_offsets = workspace.download(args.page_offsets).integers();

  std::vector<AttentionReference::Sequence> sequences(lengths.size());
  for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
    sequences[i] = {0, i, 1, lengths[i]};
    if (args.query_offsets)
      sequences[i] = {0, query_offsets[i], query_offsets[i + 1] - query_offsets[i], lengths[i]};
  }
  const auto reader = [&](const Tensor& pool) {
    return [&, host = workspace.download(pool)](auto sequence, auto token, auto head, auto row) {
      const std::int64_t start =
          args.page_offsets ? page_offsets[sequence] : sequence * args.block_table.size(1);
      host.read_row({table[start + token / host.size(2)], head, token % host.size(2)}, row);
    };
  };
  return {workspace,
          {.q = args.q.unsqueeze(0),
           .out = args.out.unsqueeze(0),
           .kv_heads = args.cache.k.size(1),
           .sequences = sequences,
           .read_key = reader(args.cache.k),
           .read_value = reader(args.cache.v),
           .causal = args.causal,
           .scale = args.scale,
           .scoring = args.scoring,
           .scales = args.scales,
           .function = function,
           .tree = workspace.download(args.tree_mask).integers()}};
}

Accuracy compare(const Workspace& workspace, const PagedArgs& args,
                 const AttentionReference& reference) {
  return reference.compare(workspace.download(args.out.unsqueeze(0)),
                           workspace.download(by_token(args.lse)));
}

}  // namespace nereid
