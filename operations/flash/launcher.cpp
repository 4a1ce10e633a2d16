#include <algorithm>
#include <optional>

#include "kernel_templates/attention/mainloop_sizes.h"
#include "kernel_templates/flash/params.h"
#include "operations/attention/shape_class.hpp"
#include "operations/attention/tensor_maps.hpp"
#include "operations/built_in.hpp"
#include "operations/flash/cost_model.hpp"

namespace nereid {
namespace {

/// `rows` is batch times queries times query heads. A packed batch has its lengths on the device,
/// so their means stand in.
Key make_key(const AttentionClass& shape, bool packed, std::int64_t rows, std::int64_t queries,
             std::int64_t keys) {
  return shape.key({{"PACKED", flag(packed)}},
                   {{"rows", rows}, {"queries", queries}, {"keys", keys}});
}

/// A batch-invariant call takes the config of a batch of this many sequences, and of this length if
/// theirs are on the device.
constexpr std::int64_t nominal_batch = 32;
constexpr std::int64_t nominal_length = 1024;

/// A call whose arguments have passed their checks. A packed batch has a batch axis here.
class Call {
 public:
  explicit Call(const FlashArgs& args)
      : args_(args),
        packed_(args.query_offsets || args.key_offsets),
        q_(with_batch_axis(args.q, views_[0])),
        k_(with_batch_axis(args.k, views_[1])),
        v_(with_batch_axis(args.v, views_[2])),
        out_(with_batch_axis(args.out, views_[3])),
        sequences_(packed_ ? args.query_offsets.size(0) - 1 : q_.size(0)),
        shape_(checked_shape()),
        gqa_heads_(kernel::gqa_packing(static_cast<int>(q_.size(2) / k_.size(2)))) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] bool is_empty() const { return q_.size(0) == 0 || q_.size(1) == 0; }

  [[nodiscard]] Key key() const {
    if (!args_.batch_invariant)
      return make_key(shape_, packed_, q_.size(0) * q_.size(1) * q_.size(2), mean(q_), mean(k_));
    const std::int64_t queries = packed_ ? nominal_length : q_.size(1);
    return make_key(shape_, packed_, nominal_batch * queries * q_.size(2), queries,
                    packed_ ? nominal_length : k_.size(1));
  }

  /// At most this many, for a packed batch.
  [[nodiscard]] std::int64_t tiles(int height) const {
    const std::int64_t each = cdiv(q_.size(1), height / gqa_heads_);
    const std::int64_t tiles =
        (packed_ ? each + std::max<std::int64_t>(sequences_ - 1, 0) : each * sequences_) *
        q_.size(2) / gqa_heads_ *
        cdiv(v_.size(3), kernel::slice_columns(static_cast<int>(v_.size(3))));
    require_supported(std::max(tiles, q_.size(0) * q_.size(2)) <= max_count,
                      "q of shape {} has too many rows; split the call", args_.q.shape());
    return tiles;
  }

  [[nodiscard]] int splits(std::int64_t tiles, int multiprocessors) const {
    return flash_splits(tiles, mean(k_),
                        has_even_tiles(packed_, shape_.has_right_bound(), mean(q_), mean(k_)),
                        multiprocessors);
  }

  /// It leaves the TMA maps unset.
  [[nodiscard]] kernel::FlashParams params() const {
    kernel::FlashParams params;
    params.q = rows_of(q_);
    params.k = rows_of(k_);
    params.v = rows_of(v_);
    params.out = rows_of(out_);
    params.lse = lse_rows(args_.lse);
    params.query_offsets = query_offsets_;
    params.key_offsets = key_offsets_;
    params.tickets = nullptr;
    params.sequences = static_cast<int>(sequences_);
    params.queries = static_cast<int>(q_.size(1));
    params.keys = static_cast<int>(k_.size(1));
    params.kv_heads = static_cast<int>(k_.size(2));
    params.key_splits = 1;
    params.whole_tiles = 0;
    shape_.write_params(params.score, args_.scales, sequences_, packed_ ? any_size : q_.size(1),
                        packed_ ? any_size : k_.size(1));
    return params;
  }

  void describe_for_tma(kernel::FlashParams& params, const Selection& selection, int height) const {
    const int columns = kernel::line_bytes / size_of(q_.dtype());
    write_token_map(params.q_map, selection, q_, {1, height / gqa_heads_, gqa_heads_, columns});
    const Box box = {1, selection["BLOCK_WIDTH"], 1, columns};
    write_token_map(params.k_map, selection, k_, box);
    write_token_map(params.v_map, selection, v_, box);
  }

 private:
  /// Only a packed batch needs a `view`, so other calls copy no tensor.
  const Tensor& with_batch_axis(const Tensor& given, std::optional<Tensor>& view) const {
    return packed_ ? view.emplace(batched(given, 4)) : given;
  }

  [[nodiscard]] std::int64_t mean(const Tensor& tokens) const {
    return packed_ && sequences_ > 1 ? cdiv(tokens.size(1), sequences_) : tokens.size(1);
  }

  void write_token_map(hw::TensorMap& map, const Selection& selection, const Tensor& rows,
                       const Box& box) const {
    // TMA cannot describe an empty tensor. With no keys all is masked, so any memory will do.
    if (rows.size(1) == 0) return write_map(map, selection, q_, box);
    if (packed_) return write_packed_map(map, selection, rows, box);
    write_map(map, selection, rows, box);
  }

  [[nodiscard]] AttentionClass checked_shape() {
    if (packed_) {
      constexpr std::string_view axes = "[batch + 1]";
      query_offsets_ = checked_integers("query_offsets", args_.query_offsets, axes, {any_size});
      require(sequences_ >= 0, "query_offsets must hold at least the end of the batch");
      key_offsets_ = checked_integers("key_offsets", args_.key_offsets, axes, {sequences_ + 1});
      Argument("q, as it is packed,", args_.q)
          .has_shape("[queries, q_heads, head_dim]", {any_size, any_size, any_size});
    }
    Argument("q", q_).has_shape("[batch, queries, q_heads, head_dim]",
                                {any_size, any_size, any_size, any_size});
    Argument("k", k_)
        .has_shape("[batch, keys, kv_heads, head_dim]",
                   {q_.size(0), any_size, any_size, q_.size(3)})
        .has_dtype({q_.dtype()});
    Argument("v", v_)
        .has_shape("[batch, keys, kv_heads, value_dim]",
                   {k_.size(0), k_.size(1), k_.size(2), any_size})
        .has_dtype({q_.dtype()});
    Argument("out", out_)
        .has_shape("[batch, queries, q_heads, value_dim]",
                   {q_.size(0), q_.size(1), q_.size(2), v_.size(3)});
    if (const Argument lse("lse", args_.lse); args_.lse) {
      (packed_ ? lse.has_shape("[queries, q_heads]", {q_.size(1), q_.size(2)})
               : lse.has_shape("[batch, q_heads, queries]", {q_.size(0), q_.size(2), q_.size(1)}))
          .has_dtype({Dtype::f32});
    }
    check_outputs(out_, args_.lse, q_, k_, v_);
    const bool plain = has_plain_rows<4>(q_) && has_plain_rows<4>(k_) && has_plain_rows<4>(v_) &&
                       has_plain_rows<4>(out_);
    const AttentionClass shape{q_.dtype(), k_.dtype(),  out_.dtype(), q_.size(2),
                               k_.size(2), q_.size(3),  v_.size(3),   args_.causal,
                               !plain,     args_.scale, args_.scoring};
    shape.check();
    return shape;
  }

  const FlashArgs& args_;
  bool packed_;
  std::array<std::optional<Tensor>, 4> views_;
  const Tensor& q_;
  const Tensor& k_;
  const Tensor& v_;
  const Tensor& out_;
  std::int64_t sequences_;
  kernel::Integers query_offsets_ = {};
  kernel::Integers key_offsets_ = {};
  AttentionClass shape_;
  int gqa_heads_;
};

}  // namespace

Key key_of(const FlashArgs& args) { return Call(args).key(); }

std::vector<Key> reachable_keys(const FlashShape& shape, const Limits& limits) {
  check_limits(limits);
  const std::int64_t most_sequences =
      std::max(limits.max_batch, shape.batch_invariant ? nominal_batch : 1);
  const std::int64_t most_queries =
      std::max(limits.max_length, shape.batch_invariant && shape.packed ? nominal_length : 1);
  const AttentionClass usual{shape.dtype,
                             shape.dtype,
                             shape.dtype,
                             shape.q_heads,
                             shape.kv_heads,
                             shape.head_dim,
                             shape.value_dim != 0 ? shape.value_dim : shape.head_dim,
                             shape.causal,
                             shape.strided,
                             shape.scale,
                             shape.scoring};
  // The keys of a packed batch may lie in a buffer with room for far more.
  const std::int64_t most_keys = shape.packed ? max_count : limits.max_length;
  std::vector<Key> reachable;
  for (const AttentionClass& variant : usual.variants()) {
    for (const auto queries : buckets_up_to({most_queries})) {
      for (const auto rows : buckets_up_to({most_sequences, queries, shape.q_heads})) {
        if (2 * rows <= queries * shape.q_heads) continue;
        for (const auto keys : buckets_up_to({most_keys}))
          reachable.push_back(make_key(variant, shape.packed, rows, queries, keys));
      }
    }
  }
  return reachable;
}

void flash_attention(Runtime& runtime, const FlashArgs& args, Stream stream) {
  const Call call(args);
  kernel::FlashParams params = call.params();
  if (call.is_empty()) return;
  const Selection& selection = flash_kernel().select(runtime, call.key(), args.config, stream);
  const int height = selection["BLOCK_HEIGHT"];
  if (selection["USE_WGMMA"] != 0 && args.q.dtype() != Dtype::f32)
    call.describe_for_tma(params, selection, height);
  const std::int64_t tiles = call.tiles(height);
  const int multiprocessors = selection.multiprocessors();
  const int resident = multiprocessors * selection.blocks_per_multiprocessor();
  if (splits_keys(selection) && !args.batch_invariant) {
    params.key_splits = std::min(call.splits(tiles, multiprocessors), selection.largest_cluster());
    params.whole_tiles = static_cast<std::uint32_t>(tiles - tiles % multiprocessors);
  }
  if (tiles > resident && params.key_splits == 1) params.tickets = selection.counter(stream);
  selection.launch({std::min<std::int64_t>(tiles, resident / params.key_splits)},
                   {by_value(params)}, stream, params.key_splits);
}

Choice choice_for(Runtime& runtime, const FlashArgs& args, Stream stream) {
  return flash_kernel().select(runtime, key_of(args), args.config, stream).choice();
}

std::size_t prepare(Runtime& runtime, const FlashShape& shape, const Limits& limits,
                    Stream stream) {
  flash_kernel().prepare(runtime, reachable_keys(shape, limits), stream);
  return 0;
}

}  // namespace nereid
