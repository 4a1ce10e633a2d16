#include "operations/trials/flash/reference.hpp"

#include "operations/arguments.hpp"

namespace nereid {

AttentionReference reference_for(const Workspace& workspace, const FlashArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const auto queries = workspace.download(args.query_offsets).integers();
  const auto keys = workspace.download(args.key_offsets).integers();
  const bool packed = !queries.empty();
  std::vector<AttentionReference::Sequence> sequences(packed ? queries.size() - 1 : args.q.size(0));
  for (std::int64_t i = 0; i < std::ssize(sequences); ++i) {
    sequences[i] = {i, 0, args.q.size(1), args.k.size(1)};
    if (packed) sequences[i] = {0, queries[i], queries[i + 1] - queries[i], keys[i + 1] - keys[i]};
  }
  const auto reader = [&](const Tensor& tensor) {
    return [&, host = workspace.download(batched(tensor, 4))](auto sequence, auto token, auto head,
                                                              auto row) {
      host.read_row({sequences[sequence].batch, (packed ? keys[sequence] : 0) + token, head}, row);
    };
  };
  return {workspace,
          {.q = batched(args.q, 4),
           .out = batched(args.out, 4),
           .kv_heads = batched(args.k, 4).size(2),
           .sequences = sequences,
           .read_key = reader(args.k),
           .read_value = reader(args.v),
           .causal = args.causal,
           .scale = args.scale,
           .scoring = args.scoring,
           .scales = args.scales,
           .function = function}};
}

Accuracy compare(const Workspace& workspace, const FlashArgs& args,
                 const AttentionReference& reference) {
  return reference.compare(workspace.download(batched(args.out, 4)),
                           workspace.download(by_token(args.lse)));
}

}  // namespace nereid
