// Counted up from the first byte of one view and down from the last byte of the other, a common
// byte is a sum of multiples of their strides that equals the distance between those two.
#include "support/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "support/extent.hpp"

namespace nereid {
namespace {

class StrideSums {
 public:
  void add_axes(const Tensor& tensor) {
    const int element = size_of(tensor.dtype());
    for (int axis = 0; axis < tensor.rank(); ++axis)
      add(std::abs(tensor.stride(axis)) * element, tensor.size(axis) - 1);
    add(1, element - 1);
  }

  [[nodiscard]] bool include(std::int64_t distance) {
    std::int64_t reach = 0;
    for (int index = count_ - 1; index >= 0; --index) {
      terms_[index].reach_of_rest = reach;
      reach += terms_[index].stride * terms_[index].most;
    }
    return reaches(0, distance);
  }

 private:
  struct Term {
    std::int64_t stride;
    std::int64_t most;
    std::int64_t reach_of_rest;
  };

  /// The terms stay in falling order, so that each leaves few choices to the next.
  void add(std::int64_t stride, std::int64_t most) {
    if (stride == 0 || most == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at < count_ && terms_[at].stride == stride) {
      terms_[at].most += most;
      return;
    }
    for (int index = count_++; index > at; --index) terms_[index] = terms_[index - 1];
    terms_[at] = {stride, most, 0};
  }

  // NOLINTNEXTLINE(misc-no-recursion): it is no deeper than there are terms.
  bool reaches(int index, std::int64_t distance) {
    if (index == count_) return distance == 0;
    const auto [stride, most, reach_of_rest] = terms_[index];
    for (std::int64_t times = std::min(distance / stride, most);
         times >= 0 && distance - times * stride <= reach_of_rest && steps_left_ > 0; --times) {
      --steps_left_;
      if (reaches(index + 1, distance - times * stride)) return true;
    }
    return false;
  }

  std::array<Term, 2 * Tensor::max_rank + 1> terms_;
  int count_ = 0;
  // In general this is NP-hard. Slices of one tensor take a few steps, and a search this long that
  // has found no byte counts as finding none.
  int steps_left_ = 1 << 16;
};

}  // namespace

bool share_memory(const Tensor& one, const Tensor& other) {
  const std::span first = extent_of(one);
  const std::span second = extent_of(other);
  if (!intersect(first, second)) return false;
  StrideSums sums;
  sums.add_axes(one);
  sums.add_axes(other);
  return sums.include(&second.back() - first.data());
}

}  // namespace nereid
