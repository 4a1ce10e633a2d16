// The input as one call of the C API. It runs on tests/fake_cuda, so a call that passes its checks
// goes on to a launch, which is held against the driver's rules.
#include "tests/fuzz/c_handles.hpp"

namespace nereid::test {
namespace {

/// The sizes are drawn once, so that the tensors agree even where a size is extreme.
class Call : Draws {
 public:
  using Draws::Draws;

  void run() {
    (this->*among({&Call::rope, &Call::flash, &Call::paged, &Call::append, &Call::merge,
                   &Call::pool, &Call::prepare, &Call::buffer}))();
  }

 private:
  Owned<nereid_config> draw_config() {
    if (!flag()) return {nullptr, nereid_config_destroy};
    std::array<nereid_setting, 3> settings{};
    for (auto& [name, value] : settings) {
      name = or_null(among({"BLOCK_HEIGHT", "BLOCK_WIDTH", "num_warps", "num_stages", "num_ctas",
                            "maxnreg", "USE_WGMMA", "USE_TMA", "PREFETCH_BLOCKS", ""}));
      value = mostly(among({64, 0, 1, 2, 4, 8, 16, 128}));
    }
    return make(nereid_config_create, nereid_config_destroy, or_null(settings.data()),
                among({1, 2, 3, 0, -1}));
  }

  Owned<nereid_rope_frequencies> draw_frequencies() {
    if (!flag()) return {nullptr, nereid_rope_frequencies_destroy};
    const int rotary_dim = mostly<std::int16_t>(64);
    const std::vector<double> factors(std::max(rotary_dim, 0) / 2, mostly(1.5));
    if (flag()) {
      return make(nereid_rope_frequencies_from_radians, nereid_rope_frequencies_destroy,
                  or_null(factors.data()), rotary_dim / 2, mostly(1.0));
    }
    auto scaling = blank<nereid_rope_scaling>();
    scaling.type = mostly(among({1, 2, 3, 4, 5}));
    scaling.factor = scaling.high_freq_factor = mostly(4.0);
    scaling.original_length = mostly<std::int64_t>(4096);
    scaling.length = mostly<std::int64_t>(8192);
    for (double* field : {&scaling.magnitude, &scaling.beta_fast, &scaling.beta_slow,
                          &scaling.mscale, &scaling.mscale_all_dim, &scaling.low_freq_factor}) {
      *field = mostly(0.0);
    }
    scaling.short_factors = or_null(factors.data());
    scaling.long_factors = or_null(factors.data());
    return make(nereid_rope_frequencies_create, nereid_rope_frequencies_destroy, rotary_dim,
                mostly(1e4), or_null(&scaling));
  }

  const nereid_scoring* scoring() {
    if (!flag()) return nullptr;
    scoring_ = blank<nereid_scoring>();
    scoring_.soft_cap = mostly(0.0);
    scoring_.alibi_slopes = optional(NEREID_F32, {heads_});
    scoring_.sinks = optional(NEREID_F32, {heads_});
    scoring_.bias = optional(NEREID_F32, {batch_, heads_, 1, keys_});
    scoring_.mask = optional(NEREID_BOOLEAN, {1, 1, 1, keys_});
    scoring_.function_tensor_count = mostly(0);
    window_ = {mostly<std::int64_t>(-1), mostly<std::int64_t>(-1)};
    scoring_.window = &window_;
    return &scoring_;
  }

  const nereid_scales* scales() {
    if (!flag()) return nullptr;
    for (nereid_tensor* each : {&scales_.q, &scales_.k, &scales_.v}) {
      *each = optional(NEREID_F32, {kv_heads_});
    }
    return &scales_;
  }

  nereid_rope_args rope_args() {
    auto args = blank<nereid_rope_args>();
    args.q = tensor(dtype_, {batch_, queries_, heads_, dim_});
    args.positions =
        flag() ? tensor(NEREID_I64, {3, batch_, queries_}) : tensor(NEREID_I32, {batch_, queries_});
    args.base = mostly(0.0);
    args.frequencies = frequencies_.get();
    for (nereid_tensor* table : {&args.cos, &args.sin})
      *table = optional(dtype_, {keys_, dim_ / 2});
    args.rotary_dim = mostly(0);
    for (int& pairs : args.sections) pairs = mostly(among({0, 8, 16}));
    args.sections_interleaved = flag();
    args.interleaved = flag();
    args.q_out = optional(dtype_, {batch_, queries_, heads_, dim_});
    return args;
  }

  template <class Shape>
  Shape attention_shape() {
    auto shape = blank<Shape>();
    shape.dtype = dtype_;
    shape.q_heads = heads_;
    shape.kv_heads = kv_heads_;
    shape.head_dim = dim_;
    shape.value_dim = value_dim_;
    shape.strided = flag();
    shape.scale = or_null(&scale_);
    shape.scoring = scoring();
    return shape;
  }

  nereid_paged_shape paged_shape() {
    auto shape = attention_shape<nereid_paged_shape>();
    shape.page_size = page_size_;
    shape.kv_dtype = kv_dtype_;
    shape.shared_prefixes = rarely();
    shape.ragged = flag();
    return shape;
  }

  Owned<nereid_paged_plan> plan() {
    const nereid_paged_shape shape = paged_shape();
    return make(nereid_paged_plan_create, nereid_paged_plan_destroy, runtime_, or_null(&shape),
                nullptr);
  }

  nereid_paged_cache cache() {
    return {tensor(kv_dtype_, {keys_, kv_heads_, page_size_, dim_}),
            tensor(kv_dtype_, {keys_, kv_heads_, page_size_, value_dim_})};
  }

  void rope() {
    nereid_rope_args args = rope_args();
    args.k = optional(dtype_, {batch_, queries_, kv_heads_, dim_});
    args.k_out = optional(dtype_, {batch_, queries_, kv_heads_, dim_});
    args.config = config_.get();
    check(nereid_rope(runtime_, or_null(&args), nullptr));
  }

  void flash() {
    auto args = blank<nereid_flash_args>();
    const bool packed = flag();
    const auto rows = [&](nereid_dtype dtype, std::int64_t tokens, int heads, int dim) {
      return packed ? tensor(dtype, {tokens, heads, dim})
                    : tensor(dtype, {batch_, tokens, heads, dim});
    };
    args.q = rows(dtype_, queries_, heads_, dim_);
    args.k = rows(dtype_, keys_, kv_heads_, dim_);
    args.v = rows(dtype_, keys_, kv_heads_, value_dim_);
    args.out = rows(out_dtype_, queries_, heads_, value_dim_);
    args.lse = optional(NEREID_F32, {batch_, heads_, queries_});
    if (packed) args.query_offsets = args.key_offsets = tensor(NEREID_I32, {batch_});
    args.causal = flag();
    args.scale = or_null(&scale_);
    args.scoring = scoring();
    args.scales = scales();
    args.config = config_.get();
    check(nereid_flash_attention(runtime_, or_null(&args), nullptr));
  }

  void paged() {
    auto args = blank<nereid_paged_args>();
    const std::int64_t ends = std::min(batch_, INT64_MAX - 1) + 1;
    args.query_offsets = optional(NEREID_I32, {ends});
    args.page_offsets = optional(NEREID_I32, {ends});
    const std::int64_t queries = args.query_offsets.rank != 0 ? queries_ : batch_;
    args.q = tensor(dtype_, {queries, heads_, dim_});
    args.cache = cache();
    args.block_table = args.page_offsets.rank != 0 ? tensor(NEREID_I32, {keys_})
                                                   : tensor(NEREID_I32, {batch_, keys_});
    args.lengths = tensor(NEREID_I32, {batch_});
    args.out = tensor(out_dtype_, {queries, heads_, value_dim_});
    args.lse = optional(NEREID_F32, {queries, heads_});
    args.tree_mask = optional(NEREID_I64, {queries});
    args.scoring = scoring();
    args.scales = scales();
    args.non_causal = flag();
    args.shared_prefixes = flag();
    args.batch_invariant = flag();
    args.max_queries = flag() ? 1 : 0;
    args.config = config_.get();
    const auto owner = plan();
    check(nereid_find_shared_prefixes(owner.get(), &args, nullptr));
    check(nereid_paged_attention(owner.get(), or_null(&args), nullptr));
    if (flag()) step(owner.get(), args, queries);
    check(nereid_paged_plan_check(owner.get()));
  }

  void step(nereid_paged_plan* owner, const nereid_paged_args& attention, std::int64_t queries) {
    auto args = blank<nereid_step_args>();
    args.attention = or_null(&attention);
    args.k = tensor(dtype_, {queries, kv_heads_, dim_});
    args.v = tensor(dtype_, {queries, kv_heads_, value_dim_});
    args.slots = optional(NEREID_I32, {queries});
    nereid_rope_args rotary = rope_args();
    rotary.q = rotary.q_out = {};
    rotary.positions = optional(NEREID_I32, {queries});
    args.rotary = flag() ? &rotary : nullptr;
    args.q_norm = optional(dtype_, {dim_});
    args.k_norm = optional(NEREID_F32, {dim_});
    check(nereid_attention_step(owner, or_null(&args), nullptr));
  }

  void append() {
    auto args = blank<nereid_append_args>();
    args.k = tensor(dtype_, {batch_, queries_, kv_heads_, dim_});
    args.v = tensor(dtype_, {batch_, queries_, kv_heads_, value_dim_});
    args.cache = cache();
    args.slots = tensor(NEREID_I32, {batch_, queries_});
    args.scales = scales();
    const nereid_rope_args rotary = rope_args();
    args.rotary = flag() ? &rotary : nullptr;
    args.config = config_.get();
    check(nereid_append(plan().get(), or_null(&args), nullptr));
  }

  void merge() {
    const auto result = [&] {
      return nereid_attention_result{tensor(dtype_, {batch_, queries_, heads_, dim_}),
                                     tensor(NEREID_F32, {batch_, heads_, queries_})};
    };
    auto args = blank<nereid_merge_args>();
    args.part_count = among({2, 1, 16, 17, 0, -1});
    std::vector<nereid_attention_result> parts(std::max(args.part_count, 0));
    for (nereid_attention_result& part : parts) part = result();
    args.parts = or_null(parts.data());
    args.result = result();
    args.config = config_.get();
    check(nereid_merge(runtime_, or_null(&args), nullptr));
  }

  void pool() {
    const nereid_paged_shape shape = paged_shape();
    auto options = blank<nereid_page_pool_options>();
    options.layers = mostly(1);
    options.pages = mostly<std::int16_t>(8);  // The host would really give each its entry.
    options.max_batch = mostly<std::int16_t>(2);
    options.max_length = mostly(100);
    options.max_tokens = mostly<std::int16_t>(50);
    options.sliding_window = mostly(among({0, 1, 20}));
    const auto owner = make(nereid_page_pool_create, nereid_page_pool_destroy, runtime_, &shape,
                            or_null(&options), nullptr);
    std::array<nereid_extension, 2> steps{};
    nereid_paged_batch batch{};
    nereid_paged_cache layer{};
    std::int64_t pages = 0;
    check(nereid_page_pool_allocate(owner.get(), or_null(&steps[0].sequence)));
    do {
      check(nereid_page_pool_fork(owner.get(), mostly(steps[0].sequence), &steps[1].sequence));
      for (nereid_extension& step : steps) step.tokens = mostly(among({1, 7, 20}));
      check(nereid_page_pool_pages_needed(owner.get(), steps.data(), 2, or_null(&pages)));
      check(nereid_page_pool_extend(owner.get(), or_null(steps.data()), among({2, 1, 0, -1}),
                                    or_null(&batch)));
      const std::array accepted = {mostly(0), mostly(2)};
      const nereid_branch branch = {steps[flag() ? 1 : 0].sequence, mostly(3), among({2, 1, 0, -1}),
                                    or_null(accepted.data())};
      check(nereid_page_pool_keep_branches(owner.get(), or_null(&branch), among({1, 0, -1})));
      check(nereid_page_pool_truncate(owner.get(), steps[flag() ? 1 : 0].sequence, mostly(1)));
      check(nereid_page_pool_free(owner.get(), steps[rarely() ? 0 : 1].sequence));
    } while (flag());
    check(nereid_page_pool_padded_batch(owner.get(), mostly(2), mostly(2), or_null(&batch)));
    check(nereid_page_pool_cache(owner.get(), mostly(0), or_null(&layer)));
  }

  void prepare() {
    auto limits = blank<nereid_limits>();
    limits.max_batch = limits.max_length = 1;  // If both were large, it would take seconds.
    (flag() ? limits.max_batch : limits.max_length) = mostly<std::int64_t>(2);
    auto rotary = blank<nereid_rope_shape>();
    rotary.dtype = dtype_;
    rotary.q_heads = heads_;
    rotary.k_heads = kv_heads_;
    rotary.head_dim = dim_;
    rotary.rotary_dim = mostly(0);
    rotary.position_axes = mostly(0);
    rotary.table_dtype = mostly(0);
    const nereid_merge_shape parts{sizeof parts, dtype_, mostly(0), dim_};
    const auto contiguous = attention_shape<nereid_flash_shape>();
    const nereid_paged_shape pages = paged_shape();
    const nereid_step_shape whole{sizeof whole, &pages, flag() ? &rotary : nullptr, flag(), flag()};
    // These go through hundreds of shapes, and take as long as so many other inputs.
    if (rarely()) check(nereid_prepare_flash(runtime_, or_null(&contiguous), &limits, nullptr));
    if (rarely()) check(nereid_prepare_paged(runtime_, &pages, &limits, nullptr, nullptr));
    if (rarely()) check(nereid_prepare_step(runtime_, &whole, &limits, nullptr, nullptr));
    if (flag()) check(nereid_prepare_rope(runtime_, or_null(&rotary), &limits, nullptr));
    if (flag()) check(nereid_prepare_merge(runtime_, or_null(&parts), &limits, nullptr));
    if (flag()) check(nereid_prepare_rotary_append(runtime_, &pages, &rotary, &limits, nullptr));
  }

  void buffer() {
    const nereid_tensor like = tensor(among({1, 2, 3, 4, 5, 6, 7, 8}), {2, 3});
    const auto owner = make(nereid_buffer_create, nereid_buffer_destroy, runtime_, like.dtype,
                            or_null(&like.shape[0]), like.rank, nullptr);
    std::vector<double> values(6, mostly(1.0));
    check(nereid_buffer_write(owner.get(), or_null(values.data()), among({6, 5, 0, -1})));
    check(nereid_buffer_read(owner.get(), or_null(values.data()), among({6, 5, 0, -1})));
  }

  nereid_runtime* runtime_ = or_null(shared_runtime());
  nereid_dtype dtype_ = mostly(among<int>({NEREID_BF16, NEREID_F16, NEREID_F32, NEREID_E4M3}));
  nereid_dtype kv_dtype_ = mostly(dtype_);
  nereid_dtype out_dtype_ = dtype_ == NEREID_E4M3 ? NEREID_BF16 : dtype_;
  std::int64_t batch_ = mostly<std::int64_t>(2);
  std::int64_t queries_ = mostly<std::int64_t>(5);
  std::int64_t keys_ = mostly<std::int64_t>(300);
  int kv_heads_ = mostly(1);
  int heads_ = mostly(flag() ? 4 : kv_heads_);
  int dim_ = mostly(64);
  int value_dim_ = mostly(dim_);
  int page_size_ = mostly(16);
  double scale_ = mostly(0.125);
  Owned<nereid_config> config_ = draw_config();
  Owned<nereid_rope_frequencies> frequencies_ = draw_frequencies();
  nereid_scoring scoring_{};
  nereid_window window_{};
  nereid_scales scales_{};
};

}  // namespace

void fuzz(std::string_view input) { Call(input).run(); }

}  // namespace nereid::test
