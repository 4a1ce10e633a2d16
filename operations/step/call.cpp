#include "operations/step/call.hpp"

#include "operations/append/call.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/step/operation.hpp"

namespace nereid {
namespace {

/// For a tensor that gets its memory once the call has passed its checks.
const void* nowhere() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): no real tensor can overlap one that lies there.
  return reinterpret_cast<const void*>(std::uintptr_t{1} << 62);
}

void refuse_e4m3(const PagedShape& shape) {
  require_supported(shape.dtype != Dtype::e4m3,
                    "e4m3 queries cannot take rotary or a norm; apply those before quantising");
}

kernel::NormWeights checked_norm(std::string_view name, const Tensor& weights,
                                 const PagedShape& shape) {
  if (!weights) return {};
  Argument(name, weights)
      .has_shape("[head_dim]", {shape.head_dim})
      .has_dtype({shape.dtype, Dtype::f32});
  return {weights.data(), weights.stride(0), weights.dtype() == Dtype::f32};
}

/// Gives q with four axes.
Tensor checked_packed_tokens(const PagedShape& shape, const StepArgs& args) {
  const Tensor& q = args.attention.q;
  Argument("q", q)
      .has_shape("[queries, q_heads, head_dim] as in the plan",
                 {any_size, shape.q_heads, shape.head_dim})
      .has_dtype({shape.dtype});
  Argument("k", args.k)
      .has_shape("[queries, kv_heads, head_dim] as in the plan",
                 {q.size(0), shape.kv_heads, shape.head_dim});
  Argument("v", args.v)
      .has_shape("[queries, kv_heads, value_dim] as in the plan",
                 {q.size(0), shape.kv_heads, value_dim_of(shape)});
  return q.unsqueeze(0);
}

bool varies_by_sequence(const Tensor& scales) { return scales.rank() == 2 && scales.size(0) != 1; }

}  // namespace

TokenClass token_class_of(const StepShape& shape, Dtype tokens) {
  const PagedShape& paged = shape.paged;
  if (shape.rotary || shape.q_norm || shape.k_norm) {
    refuse_e4m3(paged);
    require(tokens == paged.dtype, "with rotary or a norm, k must be {} like q, but is {}",
            paged.dtype, tokens);
  }
  RopeShape rotary = shape.rotary.value_or(RopeShape());
  rotary.dtype = tokens;
  rotary.out_of_place = shape.rotary || shape.q_norm;
  rotary.q_heads = rotary.out_of_place ? paged.q_heads : 0;
  rotary.k_heads = paged.kv_heads;
  rotary.head_dim = paged.head_dim;
  return {shape.rotary ? checked(rotary) : rotary, shape.q_norm, shape.k_norm};
}

StepCall::StepCall(const PagedShape& shape, const StepArgs& args, std::optional<CacheStep> cache)
    : shape_(shape),
      is_over_cache_(cache.has_value()),
      attention_(args.attention),
      q_(cache ? batched(args.attention.q, 4) : checked_packed_tokens(shape, args)),
      k_(batched(args.k, 4)),
      v_(batched(args.v, 4)) {
  const auto& [pool, scales] = std::tie(args.attention.cache, args.attention.scales);
  check_new_tokens(shape, k_, v_, pool,
                   !args.rotary && !args.k_norm && scales.v.data() == scales.k.data());
  check_quantisation(shape, k_.dtype(), scales);
  require(args.norm_eps >= 0 && args.norm_eps <= 1e30, "norm_eps must be from 0 to 1e30, but is {}",
          args.norm_eps);

  NewTokens& tokens = append_.tokens;
  tokens.implies_positions = false;
  class_ = token_class_of({shape, args.rotary ? describe_rotary(*args.rotary) : std::nullopt,
                           static_cast<bool>(args.q_norm), static_cast<bool>(args.k_norm)},
                          k_.dtype());
  tokens.k = rows_of(k_);
  tokens.v = rows_of(v_);
  tokens.slots = args.slots ? indices_of(checked_slots(args.slots, k_)) : kernel::Indices{};
  tokens.q_norm = checked_norm("q_norm", args.q_norm, shape);
  tokens.k_norm = checked_norm("k_norm", args.k_norm, shape);
  tokens.norm_eps = static_cast<float>(args.norm_eps);
  tokens.query_step = cache ? cache->query_step : 1;

  if (cache) {
    class_.placing = attention_.block_table ? Placing::cache : Placing::whole_rows;
  } else if (!args.slots || tokens.implies_positions || varies_by_sequence(scales.k) ||
             varies_by_sequence(scales.v)) {
    class_.placing = Placing::batch;
  }
  append_.reads_batch = class_.placing != Placing::given;
  const int widest = widest_vector(shape, class_.rotary);
  const bool aligned = allow_vectors(widest, {&k_, &v_, &pool.k, &pool.v}) &&
                       (!transforms_queries() || allow_vectors(widest, {&q_}));
  vector_ = aligned ? widest : 1;

  if (transforms_queries())
    attention_.q = {nowhere(), shape.dtype, {q_.size(0) * q_.size(1), q_.size(2), q_.size(3)}};
}

std::optional<RopeShape> StepCall::describe_rotary(const RopeArgs& given) {
  require(!given.q && !given.k && !given.q_out && !given.k_out && given.config == nullptr,
          "a step's rotary gives only the angles, so its q, k, q_out, k_out and config must be "
          "left out");
  refuse_e4m3(shape_);
  RopeArgs args = given;
  args.q = q_;
  args.q_out = {nowhere(), q_.dtype(), q_.shape()};
  const bool implies_positions = is_over_cache_ || (!args.positions && !args.cos && !args.sin);
  const RopeCall call(args, implies_positions);
  describe_angles(append_.tokens.angles, args, call);
  append_.tokens.implies_positions = implies_positions;
  return call.shape;
}

/// Attention reads a row of q only before it writes that row of `out`, unless the row has several
/// slices.
bool StepCall::out_holds_queries() const {
  const int columns = value_dim_of(shape_);
  return columns >= shape_.head_dim && kernel::slice_columns(columns) >= columns;
}

Tensor StepCall::transformed_queries(const void* memory) const {
  if (!transforms_queries()) return q_;
  if (!out_holds_queries()) return {memory, shape_.dtype, q_.shape()};
  const Tensor& out = attention_.out;
  return {out.data(), shape_.dtype, q_.shape(),
          std::array{q_.size(1) * out.stride(0), out.stride(0), out.stride(1), out.stride(2)}};
}

std::int64_t StepCall::tokens_each() const {
  return k_.size(1) + (is_over_cache_ && transforms_queries() ? q_.size(1) : 0);
}

int StepCall::vector() const {
  const Tensor transformed = transforms_queries() ? transformed_queries(nowhere()) : Tensor();
  return allow_vectors(vector_, {&transformed}) ? vector_ : 1;
}

Key StepCall::append_key() const {
  return nereid::append_key(shape_, class_, vector(), k_.size(0) * tokens_each());
}

void StepCall::place_queries(kernel::PagedParams& params,
                             const jit::LaunchMemory::Allocate& allocate) {
  if (!transforms_queries()) return;
  const std::size_t bytes = q_.elements() * size_of(shape_.dtype);
  params.q = rows_of(transformed_queries(out_holds_queries() ? nullptr : allocate(bytes)));
}

const AppendParams& StepCall::append_params(const kernel::PagedParams& params) {
  check_outputs(attention_.out, attention_.lse, q_, k_, v_);
  append_.tokens.k_scales = params.score.k_scales;
  append_.tokens.v_scales = params.score.v_scales;
  append_.tokens.tree = params.score.tree;
  append_.pool = params.pool;
  append_.faults = params.faults;
  append_.tokens_each = tokens_each();
  append_.q = rows_of(q_);
  append_.q_out = params.q;
  append_.batch = params.batch;
  return append_;
}

void StepCall::write(const Selection& append, const kernel::PagedParams& params, Stream stream) {
  append.launch({k_.size(0) * tokens_each()}, {by_value(append_params(params))}, stream);
}

Key StepCall::attention_key(Key paged) {
  is_one_launch_ =
      attention_.q.size(0) != 0 && k_.elements() != 0 && add_tokens(paged, class_, vector());
  return paged;
}

void StepCall::launch(Runtime& runtime, const Selection& attention, kernel::PagedParams& params,
                      const jit::LaunchMemory::Allocate& allocate, Stream stream) {
  // All that may refuse comes before the first launch.
  const Selection* append =
      is_one_launch_ ? nullptr : &append_kernel().select(runtime, append_key(), nullptr, stream);
  place_queries(params, allocate);
  const auto [grid, cluster] = fit_to_kernel(params, attention, shape_, attention_);
  const auto tokens = static_cast<hw::u32>(k_.size(0) * tokens_each());
  params.batch.places_queries = append_.tokens.slots.data == nullptr;
  params.follows_append = !is_one_launch_ && tokens != 0;
  const StepParams all = {params, tokens, append_params(params)};
  if (!is_one_launch_) append->launch({tokens}, {by_value(all.append)}, stream);
  if (params.batch.queries != 0) attention.launch(grid, {by_value(all)}, stream, cluster);
}

}  // namespace nereid
