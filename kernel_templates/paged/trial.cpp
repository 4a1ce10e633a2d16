#include <algorithm>

#include "kernel_templates/paged/operation.hpp"
#include "kernel_templates/paged/reference.hpp"
#include "kernel_templates/paged/trial_parts.hpp"

namespace nereid {
namespace {

class DecodeTrial final : public autotune::Trial {
 public:
  DecodeTrial(Runtime& runtime, const Workload& workload, Stream stream)
      : workspace_(runtime, stream),
        shape_(paged_shape_of(workload)),
        plan_(runtime, shape_, stream) {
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

CatalogEntry decode_entry() {
  return {&decode_operation(),
          [](const Workload& workload, const Limits& limits) {
            return decode_keys(paged_shape_of(workload), limits);
          },
          make_trial<DecodeTrial>};
}

}  // namespace nereid
