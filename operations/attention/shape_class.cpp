#include "operations/attention/shape_class.hpp"

#include <algorithm>
#include <cmath>

namespace nereid {
namespace {

constexpr std::int64_t max_head_dim = 512;
constexpr std::int64_t mla_key_dim = 576;  // DeepSeek's, over values of 512.

[[gnu::noinline]] kernel::PerHead checked_per_head(std::string_view name, const Tensor& given,
                                                   std::int64_t batch, std::int64_t heads,
                                                   std::initializer_list<Dtype> dtypes) {
  const Tensor tensor = batched(given, 2);
  Argument(name, tensor).broadcasts_to("[batch, heads]", {batch, heads}).has_dtype(dtypes);
  return {tensor.data(), tensor.size(0) == 1 ? 0 : tensor.stride(0),
          tensor.size(1) == 1 ? 0 : tensor.stride(1)};
}

kernel::AnyTensor any_tensor(const Tensor& tensor, bool broadcasts) {
  kernel::AnyTensor any{tensor.data(), {}, {}};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const bool repeats = broadcasts && tensor.size(axis) == 1;
    any.strides[axis] = repeats ? 0 : tensor.stride(axis);
    any.sizes[axis] = static_cast<int>(repeats ? max_count : tensor.size(axis));
  }
  return any;
}

[[gnu::noinline]] kernel::AnyTensor checked_per_score(std::string_view name, const Tensor& tensor,
                                                      Argument::Sizes sizes) {
  Argument(name, tensor).broadcasts_to("[batch, q_heads, queries, keys]", sizes);
  return any_tensor(tensor, true);
}

[[gnu::noinline]] void write_function_tensors(kernel::ScoreParams& params, const Scoring& scoring) {
  const auto parameters = scoring.function != nullptr
                              ? std::span(scoring.function->state().parameters)
                              : std::span<const ScoreFunction::Parameter>();
  require(scoring.function_tensors.size() == parameters.size(),
          "the score function takes {} tensors, but function_tensors has {}", parameters.size(),
          scoring.function_tensors.size());
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Tensor& tensor = scoring.function_tensors[index];
    Argument(parameters[index].name, tensor)
        .has_rank(parameters[index].rank)
        .has_dtype({parameters[index].dtype});
    params.function_tensors[index] = any_tensor(tensor, false);
  }
}

}  // namespace

void AttentionClass::check() const {
  const bool is_16_bit = dtype == Dtype::f16 || dtype == Dtype::bf16;
  require(is_16_bit || dtype == Dtype::f32 || dtype == Dtype::e4m3,
          "attention takes f16, bf16, f32 or e4m3, not {}", dtype);
  require(
      kv_dtype == dtype || (is_16_bit && (kv_dtype == Dtype::e4m3 || kv_dtype == Dtype::i8)),
      "keys and values must have q's dtype, or be e4m3 or i8 under 16-bit queries, but q is {} and "
      "they are {}",
      dtype, kv_dtype);
  require(
      dtype == Dtype::e4m3 ? out_dtype == Dtype::f16 || out_dtype == Dtype::bf16
                           : out_dtype == dtype,
      "out must have q's dtype, or be f16 or bf16 under e4m3 queries, but q is {} and out is {}",
      dtype, out_dtype);
  const std::int64_t widest = is_16_bit ? max_head_dim : max_head_dim / 2;
  const bool is_mla = is_16_bit && head_dim == mla_key_dim && value_dim == max_head_dim;
  for (const std::int64_t dim : {is_mla ? value_dim : head_dim, value_dim}) {
    require_supported(dim > 0 && dim <= widest,
                      "attention in {} takes head dims from 1 to {}, not {}", dtype, widest, dim);
  }
  require(q_heads > 0 && kv_heads > 0 && q_heads % kv_heads == 0,
          "the {} query heads must be a positive multiple of the {} KV heads", q_heads, kv_heads);
  require(std::abs(scale.value_or(0)) <= 1e30, "scale must be from -1e30 to 1e30, but is {}",
          scale.value_or(0));
  require(scoring.soft_cap == 0 || (scoring.soft_cap >= 1e-30 && scoring.soft_cap <= 1e30),
          "soft_cap must be 0 for none, or from 1e-30 to 1e30, but is {}", scoring.soft_cap);
  require(scoring.window.left >= -1 && scoring.window.right >= -1,
          "each side of a window must be -1 for no bound, or more, but they are {} and {}",
          scoring.window.left, scoring.window.right);
  if (scoring.bias) Argument("bias", scoring.bias).has_dtype({Dtype::f16, Dtype::bf16, Dtype::f32});
}

std::vector<AttentionClass> AttentionClass::variants() const {
  const bool always_strided = !is_plain_width(head_dim | value_dim, kv_dtype);
  std::vector<AttentionClass> all;
  for (const Dtype out :
       dtype == Dtype::e4m3 ? std::vector{Dtype::f16, Dtype::bf16} : std::vector{dtype}) {
    for (const bool odd : {false, true}) {
      if (odd ? !strided && !always_strided : always_strided) continue;
      AttentionClass& variant = all.emplace_back(*this);
      variant.out_dtype = out;
      variant.strided = odd;
      variant.check();
    }
  }
  return all;
}

void AttentionClass::write_params(kernel::ScoreParams& params, const Scales& scales,
                                  std::int64_t batch, std::int64_t queries,
                                  std::int64_t keys) const {
  require(!scales.q || dtype == Dtype::e4m3, "scales.q is for e4m3 queries, but they are {}",
          dtype);
  require((!scales.k && !scales.v) || size_of(kv_dtype) == 1,
          "scales.k and scales.v are for 8-bit keys and values, but they are {}", kv_dtype);
  if (scoring.mask) Argument("mask", scoring.mask).has_dtype({Dtype::boolean});
  params.scale = static_cast<float>(scale_or_default(scale, head_dim));
  params.soft_cap = static_cast<float>(scoring.soft_cap);
  params.window_left = static_cast<int>(std::min(scoring.window.left, max_count));
  params.window_right = causal ? 0 : static_cast<int>(std::min(scoring.window.right, max_count));
  const auto per_head = [&](std::string_view name, const Tensor& given, std::int64_t rows) {
    using Type = kernel::AnyPerHead::Type;
    if (!given) return kernel::AnyPerHead{};
    const Type half = given.dtype() == Dtype::f16 ? Type::f16 : Type::bf16;
    return kernel::AnyPerHead{
        checked_per_head(name, given, rows, q_heads, {Dtype::f32, Dtype::f16, Dtype::bf16}),
        given.dtype() == Dtype::f32 ? Type::f32 : half};
  };
  const auto per_kv_head = [&](std::string_view name, const Tensor& given) {
    return given ? checked_per_head(name, given, batch, kv_heads, {Dtype::f32}) : kernel::PerHead{};
  };
  params.slopes = per_head("alibi_slopes", scoring.alibi_slopes, batch);
  params.sinks = per_head("sinks", scoring.sinks, 1);
  params.q_scales = per_kv_head("scales.q", scales.q);
  params.k_scales = per_kv_head("scales.k", scales.k);
  params.v_scales = per_kv_head("scales.v", scales.v);
  params.bias = {};
  params.mask = {};
  if (scoring.bias)
    params.bias = checked_per_score("bias", scoring.bias, {batch, q_heads, queries, keys});
  if (scoring.mask)
    params.mask = checked_per_score("mask", scoring.mask, {batch, q_heads, queries, keys});
  params.tree = nullptr;
  if (scoring.function != nullptr || !scoring.function_tensors.empty())
    write_function_tensors(params, scoring);
}

void check_outputs(const Tensor& out, const Tensor& lse, const Tensor& q, const Tensor& k,
                   const Tensor& v) {
  const auto check = [&](const Output& output) -> const Output& {
    return output.is_apart_from("q", q).is_apart_from("the keys", k).is_apart_from("the values", v);
  };
  check({"out", out});
  if (lse) check({"lse", lse}).is_apart_from("out", out);
}

double scale_or_default(std::optional<double> scale, std::int64_t head_dim) {
  return scale ? *scale : 1 / std::sqrt(static_cast<double>(head_dim));
}

void specialise_attention(Specialisation& spec, const Key& key) {
  require_supported(key.number("GROUP") <= max_heads,
                    "a KV head can serve 2^20 query heads, not {}", key.number("GROUP"));
  const bool has_bias = std::holds_alternative<Dtype>(key.at("BIAS"));
  spec.constants["BIAS_DTYPE"] = has_bias ? key.dtype("BIAS") : Dtype::f32;
  spec.constants["BIAS"] = flag(has_bias);
  spec.constants["FUNCTION"] = key.number("FUNCTION") % (1 << 30);  // It is odd, so not 0.
  spec.constants.try_emplace("TREE", 0);
  // A tile meets one copy of the softmax or another, which the compiler could fuse differently.
  if (spec.constants.try_emplace("INVARIANT", 0).first->second != Constant{0})
    spec.constants["ENABLE_FP_FUSION"] = 0;
  if (key.headers != nullptr) spec.preludes.push_back(key.headers->begin()->first);
}

kernel::TileShape tile_shape_of(const Key& key) {
  return {key.constant("HEAD_DIM"), key.constant("VALUE_DIM"), size_of(key.dtype("KV_DTYPE"))};
}

}  // namespace nereid
