#include <algorithm>

#include "kernel_templates/append/operation.hpp"
#include "kernel_templates/append/reference.hpp"
#include "kernel_templates/paged/trial_parts.hpp"

namespace nereid {

namespace {

class AppendTrial final : public autotune::Trial {
 public:
  AppendTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream),
        shape_(paged_shape_of(workload)),
        plan_(runtime, shape_, stream) {
    const int page_size = shape_.page_size;
    const std::int64_t copies = workload.copies();
    const std::int64_t tokens = workload.query_tokens();
    const auto pages = hw::ceil_div<std::int64_t>(tokens, page_size);
    const auto rows = [&](int dim) {
      return random_rows(workspace_, workload, shape_.kv_dtype,
                         {copies, tokens, shape_.kv_heads, dim});
    };
    const auto pool = [&](int dim) {
      return workspace_.poisoned(shape_.kv_dtype, {copies, pages, shape_.kv_heads, page_size, dim});
    };
    all_.k = rows(shape_.head_dim);
    all_.v = rows(shape_.value_dim);
    all_.cache = {pool(shape_.head_dim), pool(shape_.value_dim)};

    const std::vector<double> order = shuffled_pages(pages);
    std::vector<double> slots(tokens);
    for (std::int64_t token = 0; token < tokens; ++token) {
      slots[token] = order[token / page_size] * page_size + static_cast<double>(token % page_size);
    }
    all_.slots = workspace_.filled(Dtype::i64, {copies, tokens}, slots);
  }

  [[nodiscard]] autotune::Key key() const override { return key_of(shape_, args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return all_.k.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    append(plan_, args(config, copy), stream);
  }

  autotune::Accuracy check(const Config* config) override {
    const AppendArgs first = args(config, 0);
    workspace_.poison(first.cache.k);
    workspace_.poison(first.cache.v);
    launch(config, 0, workspace_.stream());
    return compare(workspace_, first);
  }

 private:
  [[nodiscard]] AppendArgs args(const Config* config, std::size_t copy) const {
    AppendArgs one = all_;
    select_copy(copy, {&one.k, &one.v, &one.cache.k, &one.cache.v, &one.slots});
    one.config = config;
    return one;
  }

  Workspace workspace_;
  PagedShape shape_;
  PagedPlan plan_;
  AppendArgs all_;
};

}  // namespace

std::unique_ptr<autotune::Trial> append_trial(Runtime& runtime, const autotune::Key& key,
                                              Stream stream) {
  constexpr std::int64_t tokens_that_fill_any_gpu = 1 << 14;
  const std::int64_t tokens = std::min(key.number("tokens"), tokens_that_fill_any_gpu);
  const Workload workload{.op = "append",
                          .dtype = key.dtype("KV_DTYPE"),
                          .q_heads = key.constant("KV_HEADS"),
                          .kv_heads = key.constant("KV_HEADS"),
                          .head_dim = key.constant("HEAD_DIM"),
                          .page_size = key.constant("PAGE_SIZE"),
                          .sequences = {{tokens, tokens}},
                          .value_dim = key.constant("VALUE_DIM"),
                          .features = {.strided = key.number("VECTOR") == 1}};
  return make_trial<AppendTrial>(runtime, workload, stream);
}

CatalogEntry append_entry() {
  return {&append_operation(),
          [](const Workload& workload, const Limits& limits) {
            return append_keys(paged_shape_of(workload), limits);
          },
          make_trial<AppendTrial>};
}

}  // namespace nereid
