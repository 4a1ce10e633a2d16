#pragma once

#include <optional>
#include <vector>

#include "nereid/append.hpp"
#include "operations/rope/call.hpp"

namespace nereid {

/// Those in which a plan's appends take k and v.
[[nodiscard]] std::vector<Dtype> token_dtypes(const PagedShape& shape);

/// Checks k and v, which have four axes, and that the cache can be written. `are_written_alike` if
/// neither is rotated, and both have the same scales.
void check_new_tokens(const PagedShape& shape, const Tensor& k, const Tensor& v,
                      const PagedCache& cache, bool are_written_alike);

/// Gives the slots as a matrix. k has four axes.
[[nodiscard]] Tensor checked_slots(const Tensor& slots, const Tensor& k);

void check_quantisation(const PagedShape& shape, Dtype tokens, const Scales& scales);

/// Gives the rotary part with `rotary_dim` filled in. Throws unless the two parts agree.
[[nodiscard]] RopeShape checked(const RotaryAppendShape& shape);

/// The call's rotary as a call to `rope` on q. A view of k with no heads stands in for a missing q.
[[nodiscard]] RopeArgs query_rotation(RopeArgs rotary, const Tensor& k);

/// A call whose tensors have passed their checks, with the axes that were left out put in.
struct AppendCall {
  AppendCall(const PagedShape& shape, const AppendArgs& args);

  Tensor k;
  Tensor v;
  Tensor slots;
  const PagedCache& cache;
  std::optional<RopeCall> rotary;
};

}  // namespace nereid
