#include "tools/nereid/readers/model/workloads.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "autotune/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {
namespace {

/// One kind of layer, with no operation or sequences.
struct LayerCalls {
  Workload attention;
  std::optional<Workload> mla{};
  std::optional<RopeShape> rotary{};
  bool has_norms = false;
};

LayerCalls calls_of(const LayerShape& layer, const ModelShape& model) {
  LayerCalls calls{
      .attention = {.dtype = model.dtype,
                    .q_heads = layer.q_heads,
                    .kv_heads = layer.kv_heads,
                    .head_dim = layer.head_dim,
                    // An encoder's bound on the right runs the same kernel.
                    .causal = model.is_causal || layer.window != 0,
                    .value_dim = layer.value_dim == layer.head_dim ? 0 : layer.value_dim,
                    .features = {.window = layer.window - 1,
                                 .soft_cap = layer.soft_cap,
                                 .alibi = layer.alibi,
                                 .sinks = layer.sinks}},
      .has_norms = layer.qk_norm};
  // The keys' and values' projections move into the queries and the output. One head then holds a
  // token's compressed vector, which is also its value, and its rotary part.
  if (layer.kv_lora_rank != 0) {
    Workload& mla = calls.mla.emplace(calls.attention);
    mla.kv_heads = 1;
    mla.head_dim = layer.mla_head_dim;
    mla.value_dim = layer.kv_lora_rank;
  }
  if (const auto& rotary = layer.rotary) {
    calls.rotary = {model.dtype,
                    layer.q_heads,
                    rotary->is_apart ? 1 : layer.kv_heads,
                    rotary->is_apart ? rotary->dim : layer.head_dim,
                    rotary->dim,
                    rotary->pairing};
  }
  return calls;
}

/// A record also serves the sizes around it, so these need only reach each range of sizes that has
/// a default of its own.
class Calls {
 public:
  Calls(std::int64_t max_length, Lengths lengths)
      : max_length_(max_length), is_brief_(lengths == Lengths::to_check) {}

  void add_decode(Workload shape, std::string_view kind) {
    shape.op = "paged";
    if (is_brief_) return add(shape, kind, fmt::format("2x1:{}", capped(300)));
    const CatalogEntry& paged = catalog_entry("paged");
    const Chip hopper = Chip::named("sm_90a");  // No other chip has more candidates.
    shape.sequences = {{1, 1}};
    Key key({}, {});
    if (!autotune::succeeds([&] { return key = paged.keys(shape, {1, 1}).front(); }))
      return add(shape, kind, "1x1:1");  // Whoever runs it says why no kernel serves it.
    std::vector<Key> covered;
    const auto add_batch = [&](int heads, std::int64_t keys, bool only_if_new) {
      const int batch = std::max(heads / shape.kv_heads, 1);
      key.set_size(0, std::int64_t{batch} * shape.kv_heads);
      key.set_size(1, capped(keys));
      const auto serves = [&](const Key& other) {
        return paged.operation->treats_alike(key, other, hopper);
      };
      if (only_if_new && std::ranges::any_of(covered, serves)) return;
      covered.push_back(key);
      add(shape, kind, fmt::format("{}x1:{}", batch, capped(keys)));
    };
    for (const auto [heads, keys] : {std::array{1, 1024},
                                     {64, 1024},
                                     {256, 512},
                                     {1, 8192},
                                     {16, 4096},
                                     {64, 2048},
                                     {1, 32768},
                                     {256, 2048},
                                     {512, 4096}})
      add_batch(heads, keys, false);
    for (int keys = 32768; keys >= 16; keys /= 2) {
      for (int heads = 1; heads <= std::min((1 << 21) / keys, 4096); heads *= 2)
        add_batch(heads, keys, true);
    }
  }

  void add_mixed(Workload shape) {
    shape.op = "paged";
    if (is_brief_) {
      add(shape, "mixed", fmt::format("1x{}:{} 2x1:{}", capped(70), capped(200), capped(100)));
      return add(shape, "speculative", fmt::format("2x{}:{}", capped(2), capped(100)));
    }
    add(shape, "mixed", fmt::format("1x{}:{} 31x1:{}", capped(512), capped(4096), capped(2048)));
    add(shape, "speculative", fmt::format("32x{}:{}", capped(2), capped(2048)));
  }

  void add_step(const LayerCalls& layer) {
    Workload shape = layer.attention;
    // Such a model rotates a part of each head on its own.
    if (layer.rotary && layer.rotary->head_dim != shape.head_dim) return;
    shape.op = "step";
    shape.step.rotary = layer.rotary.has_value();
    shape.step.norms = layer.has_norms;
    if (layer.rotary) shape.rotary_dim = layer.rotary->rotary_dim;
    if (layer.rotary) shape.pairing = layer.rotary->pairing;
    if (is_brief_) return add(shape, "step", fmt::format("2x1:{}", capped(100)));
    add(shape, "step", fmt::format("8x1:{}", capped(1024)));
    add(shape, "step", fmt::format("1x{0}:{0}", capped(2048)));
  }

  void add_flash(Workload shape, bool packed) {
    shape.op = "flash";
    shape.features.packed = packed;
    const char* kind = packed ? "prefill-packed" : "prefill";
    if (is_brief_) return add(shape, kind, fmt::format("1x{0}:{0}", capped(150)));
    // With few heads, it takes more sequences to fill a GPU.
    const int filling = std::max(32 / shape.q_heads, 1);
    using Batch = std::pair<int, std::int64_t>;
    for (const auto& [batch, length] :
         {Batch{1, 128}, {1, 512}, {filling, 2048}, {8 * filling, 512}, {filling, 8192}}) {
      add(shape, kind, fmt::format("{0}x{1}:{1}", batch, capped(length)));
    }
  }

  void add_rope(const RopeShape& rotary) {
    Workload shape{.op = "rope",
                   .dtype = rotary.dtype,
                   .q_heads = rotary.q_heads,
                   .kv_heads = rotary.k_heads,
                   .head_dim = rotary.head_dim};
    shape.rotary_dim = rotary.rotary_dim;
    shape.pairing = rotary.pairing;
    add_token_counts(shape, "rope");
  }

  void add_append(Workload shape, std::string_view kind, const std::optional<RopeShape>& rotary) {
    shape.op = "append";
    shape.features = {};
    add_token_counts(shape, kind);
    if (!rotary || rotary->head_dim != shape.head_dim) return;
    shape.rotary_dim = rotary->rotary_dim;
    shape.pairing = rotary->pairing;
    add_token_counts(shape, "append-rope");
  }

  [[nodiscard]] const std::vector<Workload>& workloads() const { return workloads_; }

 private:
  [[nodiscard]] std::int64_t capped(std::int64_t length) const {
    return std::min(length, max_length_);
  }

  [[nodiscard]] bool is_taken(const std::string& name) const {
    return std::ranges::count(workloads_, name, &Workload::name) != 0;
  }

  void add_token_counts(const Workload& shape, std::string_view kind) {
    if (is_brief_) return add(shape, kind, "1x20:20");
    for (const char* sequences : {"8x1:1", "1x256:256", "1x2048:2048"}) add(shape, kind, sequences);
  }

  void add(Workload shape, std::string_view kind, const std::string& sequences) {
    shape.name =
        fmt::format("{}{} {}", kind, shape.features.window >= 0 ? "-window" : "", sequences);
    const std::string sizes =
        fmt::format("{}/{}x{}", shape.q_heads, shape.kv_heads, shape.head_dim);
    const std::string features =
        fmt::format("{} {} {} {} {}", shape.value_dim, shape.rotary_dim, shape.features.sinks,
                    shape.step.rotary, shape.step.norms);
    if (!seen_.insert(fmt::format("{} {} {}", shape.name, sizes, features)).second) return;
    if (is_taken(shape.name)) shape.name += fmt::format(" ({})", sizes);
    while (is_taken(shape.name)) shape.name += '+';
    shape.sequences = parse_sequences(sequences);
    workloads_.push_back(std::move(shape));
  }

  std::int64_t max_length_;
  bool is_brief_;
  std::set<std::string> seen_;
  std::vector<Workload> workloads_;
};

}  // namespace

std::vector<Workload> workloads_of_model(const ModelShape& model, Lengths lengths) {
  std::vector<LayerCalls> layers(model.layers.size());
  std::ranges::transform(model.layers, layers.begin(),
                         [&](const LayerShape& layer) { return calls_of(layer, model); });
  // What takes most of an engine's time goes first, in case a time budget ends the tuning.
  Calls calls(model.max_length, lengths);
  for (const LayerCalls& layer : layers) {
    if (model.is_causal) {
      if (layer.mla) calls.add_decode(*layer.mla, "decode-absorbed");
      calls.add_decode(layer.attention, "decode");
      calls.add_mixed(layer.attention);
      calls.add_step(layer);
    }
    calls.add_flash(layer.attention, true);
    calls.add_flash(layer.attention, false);
  }
  for (const LayerCalls& layer : layers) {
    if (layer.rotary) calls.add_rope(*layer.rotary);
    if (!model.is_causal) continue;
    if (layer.mla) calls.add_append(*layer.mla, "append-absorbed", std::nullopt);
    calls.add_append(layer.attention, "append", layer.rotary);
  }
  return calls.workloads();
}

}  // namespace nereid::cli
