// What flash and paged attention can do to their scores.
//
// Query i of a sequence sits at position p = i + keys - queries. Each feature is compiled into the
// kernel only when it is used, and all work together.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "nereid/tensor.hpp"

namespace nereid {

/// The caller's own C++, compiled into the kernel. Make it once, and use it for many calls.
///
/// Each text is the body of a function, or empty. All can use the ints `batch`, `query`,
/// `position`, `queries` and `keys`, and read a tensor as `name(i, j)`, which gives 0 outside the
/// tensor.
class NEREID_API ScoreFunction {
 public:
  struct Parameter {
    std::string name;
    Dtype dtype = Dtype::f32;  ///< Floats are read as `float`.
    int rank = 1;              ///< Up to 4.
  };

  struct Source {
    /// Gives the keys that the query may see, as `return {begin, end};`. Tiles outside the range
    /// are skipped, and those inside cost nothing, so say here all that a range can say.
    std::string range{};
    /// Also has `head` and `key`, and returns whether the query sees the key.
    std::string mask{};
    /// Also has `head`, `key` and the float `score`, and returns the new score.
    std::string score{};
    std::vector<Parameter> tensors{};  ///< Up to 4.
  };

  explicit ScoreFunction(Source source);

  struct NEREID_HIDDEN State;
  /// For the library's own operations.
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Keeps the keys from p - left to p + right. -1 is unbounded. Hugging Face's `sliding_window` W is
/// `left = W - 1`.
struct Window {
  std::int64_t left = -1;
  std::int64_t right = -1;
};

/// These apply in the order given, after the scale. Any axis of size 1 broadcasts. Slopes, the bias
/// and sinks are f16, bf16 or f32.
struct Scoring {
  double soft_cap = 0;    ///< If above 0, `s = cap * tanh(s / cap)`.
  Tensor alibi_slopes{};  ///< [q_heads] or [batch, q_heads]: `s -= slope * abs(p - key)`.
  Tensor bias{};          ///< [batch, q_heads, queries, keys]: added.
  const ScoreFunction* function = nullptr;
  std::span<const Tensor> function_tensors{};  ///< One for each of its parameters.
  Tensor mask{};  ///< [batch, q_heads, queries, keys], boolean: keeps where true.
  Window window{};
  Tensor sinks{};  ///< [q_heads]: an unscaled logit that joins the softmax's denominator.
};

/// What the stored values of q, k and v are multiplied by. Each is optional, f32, not negative, and
/// [1], [kv_heads] or [batch, kv_heads]. They are for 8-bit tensors.
struct Scales {
  Tensor q{};
  Tensor k{};
  Tensor v{};
};

}  // namespace nereid
