// An operation in place that compiles in a moment, for tests of the runtime and the tuner. It
// is made as Nereid's own are, and its search space has a candidate for each way of going wrong.
#pragma once

#include <vector>

#include "nereid/buffer.hpp"
#include "nereid/jit_kernel.hpp"
#include "tests/kernels/add.h"

namespace nereid::test {

[[nodiscard]] const JitKernel& add_kernel();
[[nodiscard]] inline const autotune::Operation& add_operation() { return add_kernel().operation(); }
[[nodiscard]] std::unique_ptr<Trial> add_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] Key add_key(int amount = 1, std::int64_t count = 4);
[[nodiscard]] inline Config add_config(int variant) { return {{{"VARIANT", variant}}, 1}; }

/// A few values, which start as 0, and the calls that add to them.
class Sums {
 public:
  explicit Sums(Runtime& runtime, Stream stream = nullptr, std::int64_t count = 4);

  Choice add(int amount = 1, Stream stream = nullptr, const Config* config = nullptr);
  /// Whether each value is this.
  [[nodiscard]] bool are(double sum) const;

  Buffer values;
  Buffer before;

 private:
  Runtime& runtime_;
};

}  // namespace nereid::test
