// Random shapes, strides, configs and mixes of features, against float64.
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "operations/trials/reference.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

int between(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

bool coin() { return between(0, 1) == 1; }

template <class T>
T one_of(std::initializer_list<T> choices) {
  return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
}

/// A view with its axes in any order in memory, and gaps between its rows.
struct View {
  Tensor storage;
  Tensor tensor;
};

class RandomCall {
 public:
  RandomCall() {
    const auto dtype = one_of({Dtype::f16, Dtype::bf16, Dtype::f32});
    const int pairs = aligned_ ? 8 * between(1, 12) : between(1, 40);
    const int head_dim = 2 * pairs + (coin() ? 0 : between(1, 3) * (aligned_ ? 8 : 1));
    const bool out_of_place = coin();
    const auto add_heads = [&](Tensor& in, Tensor& out) {
      const Workspace::Shape shape = {batch_, tokens_, between(1, 20), head_dim};
      in = views_.emplace_back(random_view(dtype, shape)).tensor;
      if (out_of_place) out = views_.emplace_back(random_view(dtype, shape)).tensor;
    };
    add_heads(args_.q, args_.q_out);
    if (coin()) add_heads(args_.k, args_.k_out);
    args_.pairing = coin() ? Pairing::interleaved : Pairing::half_split;
    args_.inverse = coin();
    choose_angles(pairs, dtype);
    if (coin()) {
      config_ = {{{"BLOCK_HEIGHT", 1 << between(0, 6)}, {"BLOCK_WIDTH", 1 << between(2, 7)}},
                 1 << between(0, 2)};
      args_.config = &config_;
    }
  }

  void check() {
    std::vector<std::vector<double>> before;
    before.reserve(views_.size());
    for (const View& view : views_) before.push_back(workspace_.download(view.storage).values());
    const RopeReference reference(workspace_, args_);
    rope(runtime(), args_);
    const Accuracy accuracy = reference.compare(workspace_, args_);
    RC_LOG() << choice_for(runtime(), args_).kernel.constants << ": " << to_string(accuracy);
    RC_ASSERT(accuracy.passed());
    for (std::size_t i = 0; i < views_.size(); ++i) {
      const bool written = !args_.q_out || i % 2 == 1;
      std::vector<double> after = workspace_.download(views_[i].storage).values();
      if (written) restore(views_[i], before[i], after);
      const bool rest_is_untouched = after == before[i];
      RC_ASSERT(rest_is_untouched);
    }
  }

 private:
  View random_view(Dtype dtype, const Workspace::Shape& shape) {
    const int last = static_cast<int>(shape.size()) - 1;
    const int first = between(0, last - (aligned_ ? 1 : 0));
    const int second = between(0, last - (aligned_ ? 1 : 0));
    Workspace::Shape stored = shape;
    stored[last] += between(0, 2) * (aligned_ ? 8 : 1);
    const std::int64_t skipped = stored[last] - shape[last];
    std::swap(stored[first], stored[second]);
    const Tensor storage = workspace_.normal(dtype, stored);
    return {storage, storage.transpose(first, second).slice(last, skipped, skipped + shape[last])};
  }

  /// Puts the old values back in the view's own elements.
  static void restore(const View& view, const std::vector<double>& before,
                      std::vector<double>& after) {
    const Tensor& tensor = view.tensor;
    const auto bytes = static_cast<char*>(tensor.data()) - static_cast<char*>(view.storage.data());
    for (std::int64_t flat = 0; flat < tensor.elements(); ++flat) {
      std::int64_t offset = bytes / size_of(tensor.dtype());
      std::int64_t rest = flat;
      for (int axis = 0; axis < tensor.rank(); rest /= tensor.size(axis++)) {
        offset += rest % tensor.size(axis) * tensor.stride(axis);
      }
      after[offset] = before[offset];
    }
  }

  void choose_angles(int pairs, Dtype dtype) {
    constexpr int table_rows = 30;
    const int source = between(0, 3);
    if (source == 0) {
      args_.base = between(1, 1000000);
      args_.rotary_dim = 2 * pairs;
    } else if (source == 1) {
      frequencies_ = {2 * pairs, 1e4, YarnScaling{.factor = 4, .original_length = 4096}};
      args_.frequencies = &frequencies_;
    } else {
      const Dtype table = coin() ? dtype : Dtype::f32;
      const auto shape = source == 2 ? Workspace::Shape{table_rows, pairs}
                                     : Workspace::Shape{coin() ? batch_ : 1, tokens_, pairs};
      args_.cos = random_view(table, shape).tensor;
      args_.sin = random_view(table, shape).tensor;
    }
    if (source == 2) choose_positions(pairs, table_rows);  // One past the end gives NaN.
    if (source < 2) choose_positions(pairs, 2147483646);
  }

  void choose_positions(int pairs, int largest) {
    const int axes = coin() ? 1 : std::min(between(2, 4), pairs);
    if (axes > 1) {
      args_.sections = {{pairs}, coin()};
      for (int axis = 1; axis < axes; ++axis) {
        args_.sections.pairs[0] -= args_.sections.pairs[axis] = between(1, pairs / axes);
      }
    }
    std::vector<double> values(11);
    std::ranges::generate(values, [&] { return between(0, largest); });
    const Tensor stack = workspace_.filled(coin() ? Dtype::i32 : Dtype::i64,
                                           {tokens_, coin() ? batch_ : 1, axes}, values);
    args_.positions = axes > 1 ? stack.transpose(0, 2) : stack.transpose(0, 2).select(0, 0);
  }

  Workspace workspace_{runtime()};
  bool aligned_ = coin();
  int batch_ = between(1, 3);
  int tokens_ = between(1, 6);
  std::vector<View> views_;  // Each input, followed by its output if that is apart.
  RopeFrequencies frequencies_{2, 1};
  Config config_;
  RopeArgs args_;
};

TEST_CASE("rope: random calls agree with float64, and write nowhere else") {
  rc::detail::TestParams params;
  params.seed = 1;
  // Each call needs a kernel of its own, and so would each step of shrinking.
  params.maxSuccess = 60;
  params.disableShrinking = true;
  rc::detail::TestListenerAdapter silent;
  const auto result = rc::detail::checkProperty(
      rc::detail::toProperty([] { RandomCall().check(); }), {}, params, silent, {});
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), report.str());
}

}  // namespace
}  // namespace nereid::test
