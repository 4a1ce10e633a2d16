#include "operations/trials/rope/trial_parts.hpp"

#include <algorithm>
#include <numeric>

namespace nereid {

RopeArgs make_angles(Workspace& workspace, const RopeShape& shape, std::int64_t tokens) {
  constexpr std::int64_t context_length = 4096;
  RopeArgs args;
  const int axes = shape.position_axes;
  const int pairs = shape.rotary_dim / 2;
  std::vector<double> positions(std::min(axes * tokens, context_length));
  std::iota(positions.begin(), positions.end(), context_length - std::ssize(positions));
  args.positions = workspace.filled(Dtype::i64, {axes, tokens}, positions);
  args.rotary_dim = shape.rotary_dim;
  args.pairing = shape.pairing;
  for (int pair = 0; pair < pairs && axes > 1; ++pair) ++args.sections.pairs[pair % axes];
  if (shape.table_dtype) {
    args.cos = workspace.normal(*shape.table_dtype, {context_length, pairs}, 0.5);
    args.sin = workspace.normal(*shape.table_dtype, {context_length, pairs}, 0.5);
  }
  return args;
}

}  // namespace nereid
