#include "operations/rope/call.hpp"

#include <algorithm>
#include <numeric>

#include "operations/arguments.hpp"

namespace nereid {
namespace {

static_assert(kernel::max_rope_pairs == RopeFrequencies::max_pairs);
static_assert(kernel::max_position_axes == RopeSections::max_axes);

constexpr std::string_view head_axes = "[batch, tokens, heads, head_dim]";

std::int64_t batch_or_one(std::int64_t size, const Tensor& q) { return size == 1 ? 1 : q.size(0); }

Output checked_output(std::string_view name, const Tensor& out, const Tensor& in) {
  Argument(name, out)
      .has_shape(head_axes, {in.size(0), in.size(1), in.size(2), in.size(3)})
      .has_dtype({in.dtype()});
  return {name, out};
}

void check_heads(const RopeCall& call) {
  const Tensor& q = call.q;
  const bool apart = call.shape.out_of_place;
  Argument("q", q).has_shape(head_axes, {any_size, any_size, any_size, any_size});
  const Output q_out = checked_output(apart ? "q_out" : "q", call.q_out, q);
  if (apart) q_out.is_or_is_apart_from("its input", q);
  if (!call.k) return;
  Argument("k", call.k)
      .has_shape(head_axes, {q.size(0), q.size(1), any_size, q.size(3)})
      .has_dtype({q.dtype()});
  const Output k_out = checked_output(apart ? "k_out" : "k", call.k_out, call.k);
  k_out.is_apart_from("q", q);
  if (!apart) return;
  k_out.is_or_is_apart_from("its input", call.k).is_apart_from("q_out", call.q_out);
  q_out.is_apart_from("k", call.k);
}

/// Gives the number of position axes.
int check_sections(const RopeSections& sections, int pairs) {
  if (sections.pairs == RopeSections{}.pairs && !sections.interleaved) return 1;
  const auto axes = static_cast<int>(std::ranges::find(sections.pairs, 0) - sections.pairs.begin());
  require(
      axes >= 2 && std::ranges::min(sections.pairs) >= 0 &&
          std::ranges::count(sections.pairs, 0) == RopeSections::max_axes - axes &&
          std::accumulate(sections.pairs.begin(), sections.pairs.end(), std::int64_t{0}) == pairs,
      "sections must be 2 or more sizes above 0 that sum to the {} pairs, but are {}", pairs,
      sections.pairs);
  for (int axis = 1; axis < axes && sections.interleaved; ++axis) {
    require(axis + axes * (sections.pairs[axis] - 1) < pairs,
            "sections {} cannot be interleaved: axis {} has fewer slots than pairs", sections.pairs,
            axis);
  }
  return axes;
}

/// Gives them as [axes, batch or 1, tokens].
Tensor checked_positions(const Tensor& given, int axes, const Tensor& q) {
  if (given) Argument("positions", given).has_dtype({Dtype::i32, Dtype::i64});
  if (axes == 1) {
    const Tensor matrix = batched(given, 2);
    Argument("positions", matrix)
        .has_shape("[batch or 1, tokens]", {batch_or_one(matrix.size(0), q), q.size(1)});
    return matrix.unsqueeze(0);
  }
  const Tensor stack = given.rank() == 2 ? given.unsqueeze(1) : given;
  Argument("positions", stack)
      .has_shape("[axes, batch or 1, tokens]", {axes, batch_or_one(stack.size(1), q), q.size(1)});
  return stack;
}

/// Gives it as [batch or 1, rows, pairs].
Tensor checked_table(std::string_view name, const Tensor& given, const RopeArgs& args,
                     const Tensor& q, bool by_position) {
  const std::int64_t pairs = args.cos ? args.cos.shape().back() : any_size;
  const Tensor table = batched(given, 3);
  if (by_position) {
    Argument(name, given)
        .has_shape("[positions, rotary_dim/2]", {args.cos ? args.cos.size(0) : any_size, pairs});
  } else {
    Argument(name, table)
        .has_shape("[batch or 1, tokens, rotary_dim/2], as there are no positions",
                   {batch_or_one(table.size(0), q), q.size(1), pairs});
  }
  Argument(name, table).has_dtype({args.cos.dtype()});
  return table;
}

int rotary_dim_of(const RopeArgs& args, const Tensor& cos) {
  if (!cos && args.frequencies == nullptr) return args.rotary_dim;
  const std::int64_t covered = cos ? 2 * cos.size(2) : args.frequencies->rotary_dim();
  require(covered > 0 && covered <= 2 * kernel::max_rope_pairs,
          "cos and sin must have 1 to {} columns, but have {}", kernel::max_rope_pairs,
          covered / 2);
  require(args.rotary_dim == 0 || args.rotary_dim == covered,
          "rotary_dim is {}, but the angles given are for {}", args.rotary_dim, covered);
  return static_cast<int>(covered);
}

/// A model has one base or two, so each thread keeps the last few tables.
const RopeFrequencies& plain_frequencies(int rotary_dim, double base) {
  struct Known {
    double base;
    RopeFrequencies frequencies;
  };
  thread_local std::array<std::optional<Known>, 4> recent;
  thread_local std::size_t oldest = 0;
  for (const std::optional<Known>& known : recent) {
    if (known && known->base == base && known->frequencies.rotary_dim() == rotary_dim) {
      return known->frequencies;
    }
  }
  return recent[oldest++ % recent.size()].emplace(Known{base, {rotary_dim, base}}).frequencies;
}

std::int64_t broadcast_stride(const Tensor& tensor, int axis) {
  return tensor.size(axis) == 1 ? 0 : tensor.stride(axis);
}

kernel::Rows table_rows(const Tensor& table) {
  return {table.data(), broadcast_stride(table, 0), table.stride(1), 0, table.stride(2)};
}

kernel::Positions describe_positions(const Tensor& positions, const RopeSections& sections) {
  const hw::u32 words = positions.dtype() == Dtype::i64 ? 2 : 1;
  kernel::Positions described{.words = static_cast<const hw::u32*>(positions.data()),
                              .axis_stride = words * positions.stride(0),
                              .batch_stride = words * broadcast_stride(positions, 1),
                              .token_stride = words * positions.stride(2),
                              .wide = words == 2,
                              .section_pairs = {},
                              .sections_interleaved = sections.interleaved};
  std::ranges::copy(sections.pairs, described.section_pairs);
  return described;
}

}  // namespace

RopeShape checked(RopeShape shape) {
  require(shape.dtype == Dtype::f16 || shape.dtype == Dtype::bf16 || shape.dtype == Dtype::f32,
          "rotary takes f16, bf16 or f32, not {}", shape.dtype);
  const char* name = shape.rotary_dim == 0 ? "head dim" : "rotary_dim";
  if (shape.rotary_dim == 0) shape.rotary_dim = shape.head_dim;
  require(shape.rotary_dim > 0 && shape.rotary_dim % 2 == 0 &&
              shape.rotary_dim <= 2 * kernel::max_rope_pairs,
          "rotary takes an even {} up to {}, not {}", name, 2 * kernel::max_rope_pairs,
          shape.rotary_dim);
  require(shape.rotary_dim <= shape.head_dim, "rotary_dim is {}, more than the head dim of {}",
          shape.rotary_dim, shape.head_dim);
  constexpr int max_head_dim = 1 << 16;  // Indices within a tile have 32 bits.
  require_supported(shape.head_dim <= max_head_dim, "rotary takes a head dim up to {}, not {}",
                    max_head_dim, shape.head_dim);
  require(shape.q_heads >= 0 && shape.k_heads >= 0 && shape.q_heads <= max_count - shape.k_heads,
          "rotary cannot take {} and {} heads", shape.q_heads, shape.k_heads);
  require(shape.position_axes >= 1 && shape.position_axes <= RopeSections::max_axes,
          "position_axes must be from 1 to {}, but is {}", RopeSections::max_axes,
          shape.position_axes);
  const Dtype table = shape.table_dtype.value_or(Dtype::f32);
  require(table == Dtype::f32 || table == shape.dtype,
          "cos and sin must be f32, or {} like q, but are {}", shape.dtype, table);
  return shape;
}

int widest_vector(const RopeShape& shape) {
  const int run = shape.pairing == Pairing::interleaved ? shape.rotary_dim : shape.rotary_dim / 2;
  return std::min(vector_width(shape.dtype, run, {}),
                  vector_width(shape.dtype, shape.out_of_place ? shape.head_dim : 0, {}));
}

bool allow_vectors(int width, std::initializer_list<const Tensor*> tensors) {
  return std::ranges::all_of(tensors, [&](const Tensor* tensor) {
    return (tensor->stride(3) == 1 &&
            row_alignment(*tensor, 4) >= width * size_of(tensor->dtype())) ||
           tensor->elements() == 0;
  });
}

RopeCall::RopeCall(const RopeArgs& args, bool implies_positions)
    : q(batched(args.q, 4)),
      k(batched(args.k, 4)),
      q_out(args.q_out ? batched(args.q_out, 4) : q),
      k_out(args.q_out ? batched(args.k_out, 4) : k),
      shape{.pairing = args.pairing, .out_of_place = static_cast<bool>(args.q_out)} {
  require(!args.k_out || (args.k && args.q_out), "k_out is given, so k and q_out must be too");
  check_heads(*this);

  const bool has_tables = args.cos || args.sin;
  require(
      std::ranges::count(std::array{args.base.has_value(), args.frequencies != nullptr, has_tables},
                         true) <= 1,
      "give only one of base, frequencies, and cos with sin");
  if (has_tables) {
    const bool by_position = args.positions || implies_positions;
    cos = checked_table("cos", args.cos, args, q, by_position);
    sin = checked_table("sin", args.sin, args, q, by_position);
    shape.table_dtype = cos.dtype();
  }
  shape.dtype = q.dtype();
  shape.q_heads = static_cast<int>(q.size(2));
  shape.k_heads = static_cast<int>(k.size(2));
  shape.head_dim = static_cast<int>(q.size(3));
  shape.rotary_dim = rotary_dim_of(args, cos);
  shape = checked(shape);

  shape.position_axes = check_sections(args.sections, shape.rotary_dim / 2);
  if (!implies_positions && (args.positions || !has_tables || shape.position_axes > 1)) {
    positions = checked_positions(args.positions, shape.position_axes, q);
  }
  frequencies = has_tables || args.frequencies != nullptr
                    ? args.frequencies
                    : &plain_frequencies(shape.rotary_dim, args.base.value_or(default_rope_base));
}

void describe_angles(kernel::AngleParams<kernel::max_rope_pairs>& params, const RopeArgs& args,
                     const RopeCall& call) {
  params.tables = {table_rows(call.cos), table_rows(call.sin),
                   static_cast<hw::u32>(call.cos.size(1))};
  params.positions = describe_positions(call.positions, args.sections);
  params.cos_scale = 1;
  if (call.frequencies != nullptr) {
    params.cos_scale = static_cast<float>(call.frequencies->magnitude());
    std::ranges::copy(call.frequencies->turns(), params.turns_per_position);
  }
  params.sin_scale = args.inverse ? -params.cos_scale : params.cos_scale;
}

}  // namespace nereid
