#include "kernel_templates/flash/reference.hpp"

namespace nereid {

AttentionReference reference_for(const Workspace& workspace, const FlashArgs& args) {
  const auto reader = [&](const Tensor& tensor) {
    return [host = workspace.download(tensor)](auto batch, auto token, auto head, auto row) {
      host.read_row({batch, token, head}, row);
    };
  };
  return AttentionReference({.q = workspace.download(args.q),
                             .kv_heads = args.k.size(2),
                             .keys = std::vector<std::int64_t>(args.k.size(0), args.k.size(1)),
                             .read_key = reader(args.k),
                             .read_value = reader(args.v),
                             .causal = args.causal,
                             .scale = args.scale});
}

autotune::Accuracy compare(const Workspace& workspace, const FlashArgs& args,
                           const AttentionReference& reference) {
  return reference.compare(workspace.download(args.out),
                           workspace.download(args.lse ? args.lse.transpose(1, 2) : Tensor()));
}

}  // namespace nereid
