#include <algorithm>

#include "operations/built_in.hpp"
#include "operations/trials/trial_parts.hpp"

namespace nereid {
namespace {

class AppendTrial final : public CallTrial<AppendArgs> {
 public:
  AppendTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : AppendTrial(runtime, workload,
                    workload.rotary_dim != 0 ? workload.rotary() : RopeShape{workload.dtype},
                    stream) {}

  /// `given` is the shape of the tokens, whose `rotary_dim` is 0 if they are not rotated.
  AppendTrial(Runtime& runtime, const Workload& workload, const RopeShape& given, Stream stream)
      : CallTrial(runtime, stream),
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
    AppendArgs call;
    call.k = rows(shape_.kv_heads, shape_.head_dim);
    call.v = rows(shape_.kv_heads, shape_.value_dim);
    call.cache = {pool(shape_.head_dim), pool(shape_.value_dim)};
    if (given.dtype != shape_.kv_dtype) {
      call.scales = make_scales(workspace_, workload);
      call.scales.q = {};
    }
    std::vector copied = {&call.k, &call.v, &call.cache.k, &call.cache.v, &call.slots};
    if (given.rotary_dim != 0) call.rotary = make_angles(workspace_, given, tokens);
    if (call.rotary && given.q_heads != 0) {
      const Workspace::Shape queries = {copies, tokens, given.q_heads, shape_.head_dim};
      call.rotary->q = workspace_.normal(given.dtype, queries);
      fresh_q_ = workspace_.normal(given.dtype, {tokens, given.q_heads, shape_.head_dim});
      if (given.out_of_place) call.rotary->q_out = workspace_.poisoned(given.dtype, queries);
      copied.insert(copied.end(), {&call.rotary->q, &call.rotary->q_out});
    }

    const std::vector<double> order = shuffled_pages(pages);
    std::vector<double> slots(tokens);
    for (std::int64_t token = 0; token < tokens; ++token) {
      slots[token] = order[token / page_size] * page_size + static_cast<double>(token % page_size);
    }
    call.slots = workspace_.filled(Dtype::i64, {copies, tokens}, slots);
    add_copies(call, copied);
  }

  [[nodiscard]] Key key() const override { return key_of(shape_, args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    append(plan_, args(config, copy), stream);
  }

  Accuracy check(const Config* config) override {
    const AppendArgs first = args(config);
    workspace_.poison(first.cache.k);
    workspace_.poison(first.cache.v);
    if (!first.rotary || !first.rotary->q) {
      launch(config, 0, workspace_.stream());
      return compare(workspace_, first);
    }
    // Timing rotates q again and again, which the tables' magnitudes could take to infinity.
    workspace_.copy(first.rotary->q, fresh_q_);
    if (first.rotary->q_out) workspace_.poison(first.rotary->q_out);
    const RopeReference queries(workspace_, *first.rotary);
    launch(config, 0, workspace_.stream());
    Accuracy accuracy = queries.compare(workspace_, *first.rotary);
    accuracy.faults += compare(workspace_, first).faults;
    return accuracy;
  }

 private:
  PagedShape shape_;
  PagedPlan plan_;
  Tensor fresh_q_;
};

}  // namespace

std::unique_ptr<Trial> append_trial(Runtime& runtime, const Key& key, Stream stream) {
  const TokenClass kind = token_class_of(key);
  if (kind.placing >= Placing::cache) return nullptr;  // It keeps the default.
  constexpr std::int64_t tokens_that_fill_any_gpu = 1 << 14;
  const std::int64_t tokens = std::min(key.number("tokens"), tokens_that_fill_any_gpu);
  const RopeShape& given = kind.rotary;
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
  if (!is_plain_append(key)) return step_append_trial(runtime, workload, kind, stream);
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
