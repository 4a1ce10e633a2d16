#include "kernel_templates/paged/reference.hpp"

#include "kernel_templates/arguments.hpp"

namespace nereid {

AttentionReference reference_for(const Workspace& workspace, const PagedArgs& args,
                                 const AttentionReference::HostFunction& function) {
  const HostTensor table = workspace.download(args.block_table);
  const auto reader = [&](const Tensor& pool) {
    return [&, host = workspace.download(pool)](auto batch, auto token, auto head, auto row) {
      const auto page = static_cast<std::int64_t>(table.at({batch, token / host.size(2)}));
      host.read_row({page, head, token % host.size(2)}, row);
    };
  };
  std::vector<AttentionReference::Sequence> sequences;
  for (const double length : workspace.download(args.lengths).values()) {
    sequences.push_back({std::ssize(sequences), 0, 1, static_cast<std::int64_t>(length)});
  }
  return {workspace,
          {.q = args.q.unsqueeze(1),
           .out = args.out.unsqueeze(1),
           .kv_heads = args.cache.k.size(1),
           .sequences = sequences,
           .read_key = reader(args.cache.k),
           .read_value = reader(args.cache.v),
           .causal = true,
           .scale = args.scale,
           .scoring = args.scoring,
           .scales = args.scales,
           .function = function}};
}

autotune::Accuracy compare(const Workspace& workspace, const PagedArgs& args,
                           const AttentionReference& reference) {
  return reference.compare(workspace.download(args.out.unsqueeze(1)),
                           workspace.download(args.lse ? args.lse.unsqueeze(1) : Tensor()));
}

}  // namespace nereid
