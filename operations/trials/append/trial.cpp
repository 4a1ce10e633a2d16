#include <algorithm>

#include "operations/append/operation.hpp"
#include "operations/rope/operation.hpp"
#include "operations/trials/append/reference.hpp"
#include "operations/trials/catalog.hpp"
#include "operations/trials/paged/trial_parts.hpp"
#include "operations/trials/rope/reference.hpp"
#include "operations/trials/rope/trial_parts.hpp"

namespace nereid {

namespace {

class AppendTrial final : public Trial {
 public:
  AppendTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : AppendTrial(runtime, workload,
                    workload.rotary_dim != 0 ? workload.rotary() : RopeShape{workload.dtype},
                    stream) {}

  /// `given` is the shape of the tokens, whose `rotary_dim` is 0 if they are not turned.
  AppendTrial(Runtime& runtime, const Workload& workload, const RopeShape& given, Stream stream)
      : workspace_(runtime, stream),
        shape_(paged_shape_of(workload)),
        plan_(runtime, shape_, stream) {
    const int page_size = shape_.page_size;
    const std::int64_t copies = workload.copies();
    const std::int64_t tokens = workload.query_tokens();
    const auto pages = hw::ceil_div<std::int64_t>(tokens, page_size);
    const auto rows = [&](int heads, int dim) {
      return random_rows(workspace_, workload, given.dtype, {copies, tokens, heads, dim});
    };
    const auto pool = [&](int dim) {
      return workspace_.poisoned(shape_.kv_dtype, {copies, pages, shape_.kv_heads, page_size, dim});
    };
    all_.k = rows(shape_.kv_heads, shape_.head_dim);
    all_.v = rows(shape_.kv_heads, shape_.value_dim);
    all_.cache = {pool(shape_.head_dim), pool(shape_.value_dim)};
    if (given.dtype != shape_.kv_dtype) {
      all_.scales = make_scales(workspace_, workload);
      all_.scales.q = {};
    }
    if (given.rotary_dim != 0) all_.rotary = make_angles(workspace_, given, tokens);
    if (given.q_heads != 0) {
      const Workspace::Shape queries = {copies, tokens, given.q_heads, shape_.head_dim};
      q_ = workspace_.normal(given.dtype, queries);
      fresh_q_ = workspace_.normal(given.dtype, {tokens, given.q_heads, shape_.head_dim});
      if (given.out_of_place) q_out_ = workspace_.poisoned(given.dtype, queries);
    }

    const std::vector<double> order = shuffled_pages(pages);
    std::vector<double> slots(tokens);
    for (std::int64_t token = 0; token < tokens; ++token) {
      slots[token] = order[token / page_size] * page_size + static_cast<double>(token % page_size);
    }
    all_.slots = workspace_.filled(Dtype::i64, {copies, tokens}, slots);
  }

  [[nodiscard]] Key key() const override { return key_of(shape_, args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return all_.k.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    append(plan_, args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    const AppendArgs first = args(config, 0);
    workspace_.poison(first.cache.k);
    workspace_.poison(first.cache.v);
    if (!first.rotary || !q_) {
      launch(config, 0, workspace_.stream());
      return compare(workspace_, first);
    }
    // Timing turns q again and again, which the tables' magnitudes could take to infinity.
    workspace_.copy(q_.select(0, 0), fresh_q_);
    if (q_out_) workspace_.poison(q_out_.select(0, 0));
    const RopeReference queries(workspace_, *first.rotary);
    launch(config, 0, workspace_.stream());
    Accuracy accuracy = queries.compare(workspace_, *first.rotary);
    accuracy.faults += compare(workspace_, first).faults;
    return accuracy;
  }

 private:
  [[nodiscard]] AppendArgs args(const Config* config, std::size_t copy) const {
    AppendArgs one = all_;
    select_copy(copy, {&one.k, &one.v, &one.cache.k, &one.cache.v, &one.slots});
    if (one.rotary && q_) one.rotary->q = q_.select(0, static_cast<std::int64_t>(copy));
    if (one.rotary && q_out_) one.rotary->q_out = q_out_.select(0, static_cast<std::int64_t>(copy));
    one.config = config;
    return one;
  }

  Workspace workspace_;
  PagedShape shape_;
  PagedPlan plan_;
  AppendArgs all_;
  Tensor q_;
  Tensor q_out_;
  Tensor fresh_q_;
};

}  // namespace

std::unique_ptr<Trial> append_trial(Runtime& runtime, const Key& key, Stream stream) {
  constexpr std::int64_t tokens_that_fill_any_gpu = 1 << 14;
  const std::int64_t tokens = std::min(key.number("tokens"), tokens_that_fill_any_gpu);
  const RopeShape given = rope_shape_of(key);
  const Workload workload{.op = "append",
                          .dtype = given.dtype == Dtype::i8 ? Dtype::bf16 : given.dtype,
                          .kv_dtype = key.dtype("KV_DTYPE"),
                          .q_heads = given.q_heads != 0 ? given.q_heads : given.k_heads,
                          .kv_heads = given.k_heads,
                          .head_dim = key.constant("HEAD_DIM"),
                          .page_size = key.constant("PAGE_SIZE"),
                          .sequences = {{tokens, tokens}},
                          .value_dim = key.constant("VALUE_DIM"),
                          .features = {.strided = key.number("VECTOR") == 1}};
  return std::make_unique<AppendTrial>(runtime, workload, given, stream);
}

CatalogEntry append_entry() {
  return {&append_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            const PagedShape shape = paged_shape_of(workload);
            return workload.rotary_dim != 0
                       ? append_keys(RotaryAppendShape{shape, workload.rotary()}, limits)
                       : append_keys(shape, limits);
          },
          make_trial<AppendTrial>};
}

}  // namespace nereid
