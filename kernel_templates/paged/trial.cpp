#include <algorithm>
#include <numeric>
#include <random>

#include "kernel_templates/attention/trial_parts.hpp"
#include "kernel_templates/paged/operation.hpp"
#include "kernel_templates/paged/reference.hpp"

namespace nereid {
namespace {

PagedShape shape_of(const Workload& workload) {
  return {.dtype = workload.dtype,
          .q_heads = workload.q_heads,
          .kv_heads = workload.kv_heads,
          .head_dim = workload.head_dim,
          .page_size = workload.page_size,
          .kv_dtype = workload.kv_dtype,
          .value_dim = workload.value_width(),
          .scale = workload.features.scale,
          .scoring = scoring_shape(workload.features),
          .strided = workload.features.strided};
}

std::vector<double> shuffled_pages(std::int64_t count) {
  std::vector<double> pages(count);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::mt19937_64(count));
  return pages;
}

class DecodeTrial final : public autotune::Trial {
 public:
  DecodeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream), shape_(shape_of(workload)), plan_(runtime, shape_, stream) {
    const auto pages_of = [&](std::int64_t keys) {
      return hw::ceil_div<std::int64_t>(keys, shape_.page_size);
    };
    const std::int64_t shared = workload.shared_prefix / shape_.page_size;
    std::int64_t pages = shared;
    std::int64_t width = 0;
    std::vector<double> lengths;
    for (const auto& [queries, keys] : workload.sequences) {
      require_supported(queries == 1, "paged attention takes one query per sequence, not {}",
                        queries);
      require(keys >= workload.shared_prefix, "a sequence of {} keys cannot share {}", keys,
              workload.shared_prefix);
      pages += pages_of(keys) - shared;
      width = std::max(width, pages_of(keys));
      lengths.push_back(static_cast<double>(keys));
    }
    const std::int64_t copies = workload.copies();
    const auto pool = [&](int dim) {
      return random_rows(workspace_, workload, shape_.kv_dtype,
                         {copies, pages, shape_.kv_heads, shape_.page_size, dim});
    };
    all_.cache = {pool(shape_.head_dim), pool(shape_.value_dim)};
    all_.q = random_rows(workspace_, workload, shape_.dtype,
                         {copies, workload.batch(), shape_.q_heads, shape_.head_dim});
    all_.out = workspace_.poisoned(out_dtype_of(workload),
                                   {copies, workload.batch(), shape_.q_heads, shape_.value_dim});
    all_.scale = shape_.scale;
    all_.scoring = make_scoring(workspace_, workload);
    all_.scales = make_scales(workspace_, workload);
    all_.lse = workspace_.poisoned(Dtype::f32, {copies, workload.batch(), shape_.q_heads});
    all_.lengths = workspace_.filled(Dtype::i32, {copies, workload.batch()}, lengths);

    const std::vector<double> order = shuffled_pages(pages);
    std::vector<double> table(workload.batch() * width, -1);
    for (std::int64_t sequence = 0, next = shared; sequence < workload.batch(); ++sequence) {
      for (std::int64_t page = 0; page < pages_of(workload.sequences[sequence].keys); ++page) {
        table[sequence * width + page] = order[page < shared ? page : next++];
      }
    }
    all_.block_table = workspace_.filled(Dtype::i32, {copies, workload.batch(), width}, table);
  }

  [[nodiscard]] autotune::Key key() const override { return key_of(shape_, args(nullptr, 0)); }
  [[nodiscard]] std::size_t copies() const override { return all_.q.size(0); }

  void launch(const Config* config, std::size_t copy, Stream stream) override {
    paged_attention(plan_, args(config, copy), stream);
  }

  autotune::Accuracy check(const Config* config) override {
    const PagedArgs first = args(config, 0);
    workspace_.poison(first.out);
    workspace_.poison(first.lse);
    launch(config, 0, workspace_.stream());
    if (!reference_) reference_ = reference_for(workspace_, first);
    return compare(workspace_, first, *reference_);
  }

 private:
  [[nodiscard]] PagedArgs args(const Config* config, std::size_t copy) const {
    PagedArgs one = all_;
    select_copy(copy, {&one.q, &one.cache.k, &one.cache.v, &one.block_table, &one.lengths, &one.out,
                       &one.lse});
    one.config = config;
    return one;
  }

  Workspace workspace_;
  PagedShape shape_;
  PagedPlan plan_;
  PagedArgs all_;
  std::optional<AttentionReference> reference_;
};

class AppendTrial final : public autotune::Trial {
 public:
  AppendTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream), shape_(shape_of(workload)), plan_(runtime, shape_, stream) {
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

std::unique_ptr<autotune::Trial> decode_trial(Runtime& runtime, const autotune::Key& key,
                                              Stream stream) {
  // A block table often has room for far more keys than any pool holds.
  constexpr std::int64_t keys_that_fill_any_gpu = 1 << 20;
  const std::int64_t heads = key.number("heads");
  const int kv_heads = static_cast<int>(std::min<std::int64_t>(heads, 8));
  const std::int64_t keys =
      std::clamp<std::int64_t>(keys_that_fill_any_gpu / heads, 1, key.number("keys"));
  Workload workload = attention_workload(key, kv_heads, keys);
  workload.op = "paged";
  workload.page_size = key.constant("PAGE_SIZE");
  workload.sequences.assign(heads / kv_heads, {1, keys});
  return make_trial<DecodeTrial>(runtime, workload, stream);
}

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

CatalogEntry decode_entry() {
  return {&decode_operation(),
          [](const Workload& workload, const Limits& limits) {
            return decode_keys(shape_of(workload), limits);
          },
          make_trial<DecodeTrial>};
}

CatalogEntry append_entry() {
  return {&append_operation(),
          [](const Workload& workload, const Limits& limits) {
            return append_keys(shape_of(workload), limits);
          },
          make_trial<AppendTrial>};
}

}  // namespace nereid
