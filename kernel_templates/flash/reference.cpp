#include "kernel_templates/flash/reference.hpp"

#include "kernel_templates/arguments.hpp"

namespace nereid {

AttentionReference reference_for(const Workspace& workspace, const FlashArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const auto offsets_of = [&](const Tensor& tensor) {
    const std::vector<double> values = workspace.download(tensor).values();
    return std::vector<std::int64_t>(values.begin(), values.end());
  };
  const auto queries = offsets_of(args.query_offsets);
  const auto keys = offsets_of(args.key_offsets);
  const bool packed = !queries.empty();
  std::vector<AttentionReference::Sequence> sequences;
  for (std::int64_t i = 0; i < (packed ? std::ssize(queries) - 1 : args.q.size(0)); ++i) {
    sequences.push_back(
        packed ? AttentionReference::Sequence{0, queries[i], queries[i + 1] - queries[i],
                                              keys[i + 1] - keys[i]}
               : AttentionReference::Sequence{i, 0, args.q.size(1), args.k.size(1)});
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

autotune::Accuracy compare(const Workspace& workspace, const FlashArgs& args,
                           const AttentionReference& reference) {
  return reference.compare(workspace.download(batched(args.out, 4)),
                           workspace.download(by_token(args.lse)));
}

}  // namespace nereid
