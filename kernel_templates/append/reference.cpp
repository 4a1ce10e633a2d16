#include "kernel_templates/append/reference.hpp"

#include "kernel_templates/arguments.hpp"

namespace nereid {

autotune::Accuracy compare(const Workspace& workspace, const AppendArgs& args) {
  const std::vector<double> slots = workspace.download(args.slots).values();
  autotune::Accuracy accuracy;
  for (const auto& [tokens, pool] :
       {std::pair(args.k, args.cache.k), std::pair(args.v, args.cache.v)}) {
    const HostTensor from = workspace.download(batched(tokens, 4));
    const HostTensor to = workspace.download(pool);
    std::vector<double> wanted(from.size(3));
    std::vector<double> got(from.size(3));
    for (std::int64_t token = 0; token < std::ssize(slots); ++token) {
      const auto slot = static_cast<std::int64_t>(slots[token]);
      for (std::int64_t head = 0; slot >= 0 && head < from.size(2); ++head) {
        from.read_row({token / from.size(1), token % from.size(1), head}, wanted);
        to.read_row({slot / to.size(2), head, slot % to.size(2)}, got);
        for (std::size_t i = 0; i < got.size(); ++i) accuracy.faults += got[i] == wanted[i] ? 0 : 1;
      }
    }
  }
  return accuracy;
}

}  // namespace nereid
