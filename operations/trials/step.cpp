// Trials of a step as an engine makes it, and of the launch that writes its tokens.
#include <algorithm>

#include "operations/paged/operation.hpp"
#include "operations/step/call.hpp"
#include "operations/step/operation.hpp"
#include "operations/trials/trial_parts.hpp"
#include "support/extent.hpp"

namespace nereid {
namespace {

Workload as_in_an_engine(Workload workload) {
  workload.features.packed = true;
  workload.features.token_major = true;
  return workload;
}

StepShape step_shape_of(const Workload& workload) {
  RopeShape rotary = workload.rotary();
  if (rotary.rotary_dim == 0) rotary.rotary_dim = workload.head_dim / 2 * 2;
  return {paged_shape_of(as_in_an_engine(workload)),
          workload.step.rotary ? std::optional(rotary) : std::nullopt, workload.step.norms,
          workload.step.norms};
}

TokenClass token_class_of(const Workload& workload) {
  TokenClass tokens = token_class_of(step_shape_of(workload), workload.dtype);
  tokens.placing = workload.step.slots ? Placing::given : Placing::batch;
  return tokens;
}

struct ConfiguredStep : StepArgs {
  const Config* config = nullptr;
};

/// Each copy has its own indices too, as the layers of a model push those out of L2.
class StepTensors : public CallTrial<ConfiguredStep, PlannedTrial> {
 public:
  StepTensors(Runtime& runtime, const Workload& workload, Stream stream)
      : StepTensors(runtime, workload, token_class_of(workload), stream) {}

  StepTensors(Runtime& runtime, const Workload& workload, const TokenClass& tokens, Stream stream)
      : CallTrial(runtime, stream),
        shape_(step_shape_of(workload).paged),
        plan_(runtime, shape_, stream) {
    for (const auto& [queries, keys] : workload.sequences) {
      require(keys - queries >= workload.shared_prefix,
              "a step's {} keys must hold its {} new tokens, after a shared prefix of {}", keys,
              queries, workload.shared_prefix);
    }
    constexpr std::int64_t longest_context = 131072;
    ConfiguredStep call;
    PagedArgs& paged = call.attention;
    paged = make_paged_call(workspace_, as_in_an_engine(workload),
                            table_pages_for(workload, longest_context));
    if (workload.timed) paged.lse = {};
    add_tokens(call, workload, tokens);
    std::vector copied = {&paged.q,           &paged.cache.k, &paged.cache.v,
                          &paged.block_table, &paged.lengths, &paged.out,
                          &paged.lse,         &call.k,        &call.v};

    const auto repeat = [&](Tensor& indices) {
      Workspace::Shape shape(indices.shape().begin(), indices.shape().end());
      shape.insert(shape.begin(), workload.copies());
      indices = workspace_.filled(indices.dtype(), shape, workspace_.download(indices).values());
      copied.push_back(&indices);
    };
    if (tokens.placing == Placing::given) {
      call.slots = append_of(workspace_, copy_of(call, copied, 0)).slots.select(1, 0);
      repeat(call.slots);
    }
    if (call.rotary && call.rotary->positions) repeat(call.rotary->positions);
    repeat(paged.query_offsets);
    add_copies(call, copied);

    for (const Tensor& pool : first_pools()) {
      const Tensor bytes = bytes_of(pool);
      workspace_.copy(fresh_pools_.emplace_back(workspace_.poisoned(Dtype::i8, {bytes.size(0)})),
                      bytes);
    }
    if (shape_.shared_prefixes) plan(stream);
    runtime.synchronize(stream);
  }

  [[nodiscard]] bool has_plan() const final { return shape_.shared_prefixes; }
  void plan(Stream stream) final { find_shared_prefixes(plan_, args(nullptr).attention, stream); }

 protected:
  /// Runs the first copy, with its new tokens taken out of the cache again.
  void launch_afresh(const Config* config) {
    const PagedArgs first = args(config).attention;
    for (std::size_t index = 0; const Tensor& pool : first_pools())
      workspace_.copy(bytes_of(pool), fresh_pools_[index++]);
    workspace_.poison(first.out);
    if (first.lse) workspace_.poison(first.lse);
    launch(config, 0, workspace_.stream());
  }

  PagedShape shape_;
  PagedPlan plan_;

 private:
  static Tensor bytes_of(const Tensor& tensor) {
    return {extent_of(tensor).data(), Dtype::i8, {std::ssize(extent_of(tensor))}};
  }

  [[nodiscard]] std::array<Tensor, 2> first_pools() const {
    const PagedCache cache = args(nullptr).attention.cache;
    return {cache.k, cache.v};
  }

  /// q, k and v are views of one fused tensor, if they have one dtype.
  void add_tokens(StepArgs& call, const Workload& workload, const TokenClass& tokens) {
    const RopeShape& given = tokens.rotary;
    const Tensor fused = random_rows(
        workspace_, workload, given.dtype,
        {workload.copies(), workload.query_tokens(), shape_.q_heads + 2 * shape_.kv_heads,
         std::max(shape_.head_dim, shape_.value_dim)});
    const auto heads = [&](int first, int count, int dim) {
      return fused.slice(2, first, first + count).slice(3, 0, dim);
    };
    if (given.dtype == shape_.dtype) call.attention.q = heads(0, shape_.q_heads, shape_.head_dim);
    call.k = heads(shape_.q_heads, shape_.kv_heads, shape_.head_dim);
    call.v = heads(shape_.q_heads + shape_.kv_heads, shape_.kv_heads, shape_.value_dim);
    if (tokens.q_norm) call.q_norm = workspace_.normal(given.dtype, {shape_.head_dim});
    if (tokens.k_norm) call.k_norm = workspace_.normal(given.dtype, {shape_.head_dim});
    if (given.rotary_dim == 0) return;
    call.rotary = make_angles(workspace_, given, workload.query_tokens());
    if (tokens.placing == Placing::batch && !given.table_dtype) call.rotary->positions = {};
  }

  std::vector<Tensor> fresh_pools_;
};

/// Its key and its configs are those of the kernel that attends.
class StepTrial final : public StepTensors {
 public:
  using StepTensors::StepTensors;

  [[nodiscard]] Key key() const override { return key_of(plan_, args(nullptr)); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    StepArgs call = args(nullptr, copy);
    call.attention.config = config;
    attention_step(plan_, call, stream);
  }

  Accuracy check(const Config* config) override {
    launch_afresh(config);
    const StepArgs first = args(config);
    // Attention's reference reads the cache, so that must be right first.
    const Accuracy cache = compare_cache(workspace_, first);
    if (!cache.passed()) return cache;
    if (!reference_) reference_ = attention_reference_for(workspace_, first);
    return compare(workspace_, first.attention, *reference_);
  }

 private:
  std::optional<AttentionReference> reference_;
};

class StepAppendTrial final : public StepTensors {
 public:
  using StepTensors::StepTensors;

  [[nodiscard]] Key key() const override { return StepCall(shape_, args(nullptr)).append_key(); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    transformed_ = append_alone(plan_, args(nullptr, copy), queries_.data(), config, stream);
  }

  Accuracy check(const Config* config) override {
    workspace_.poison(queries_);
    launch_afresh(config);
    const StepArgs first = args(config);
    Accuracy accuracy = compare_queries(workspace_, first, transformed_);
    accuracy.faults += compare_cache(workspace_, first).faults;
    return accuracy;
  }

 private:
  Tensor queries_ = workspace_.poisoned(shape_.dtype, {args(nullptr).attention.q.elements()});
  Tensor transformed_;  // By the last launch.
};

}  // namespace

std::unique_ptr<Trial> step_append_trial(Runtime& runtime, const Workload& workload,
                                         const TokenClass& tokens, Stream stream) {
  return std::make_unique<StepAppendTrial>(runtime, workload, tokens, stream);
}

CatalogEntry step_entry() {
  return {&step_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return step_keys(step_shape_of(workload), limits);
          },
          make_trial<StepTrial>, "step"};
}

CatalogEntry step_append_entry() {
  return {&append_kernel().operation(),
          [](const Workload& workload, const Limits& limits) {
            return append_keys(step_shape_of(workload), limits);
          },
          make_trial<StepAppendTrial>, "step-append"};
}

}  // namespace nereid
