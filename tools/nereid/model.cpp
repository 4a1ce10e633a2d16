#include "tools/nereid/model.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "autotune/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "tools/nereid/model_config.hpp"
#include "tools/nereid/workload_figures.hpp"

namespace nereid::cli {
namespace {

/// A record also serves the sizes around it, so these need only reach each range of sizes that has
/// a default of its own.
class Calls {
 public:
  explicit Calls(std::int64_t max_length) : max_length_(max_length) {}

  void add_decode(Workload shape, std::string_view kind) {
    shape.op = "paged";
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
    add(shape, "mixed", fmt::format("1x{}:{} 31x1:{}", capped(512), capped(4096), capped(2048)));
    add(shape, "speculative", fmt::format("32x{}:{}", capped(2), capped(2048)));
  }

  void add_step(const LayerShape& layer) {
    Workload shape = layer.attention;
    // Such a model rotates a part of each head on its own.
    if (layer.rotary && layer.rotary->head_dim != shape.head_dim) return;
    shape.op = "step";
    shape.step.rotary = layer.rotary.has_value();
    shape.step.norms = layer.has_norms;
    if (layer.rotary) shape.rotary_dim = layer.rotary->rotary_dim;
    if (layer.rotary) shape.pairing = layer.rotary->pairing;
    add(shape, "step", fmt::format("8x1:{}", capped(1024)));
    add(shape, "step", fmt::format("1x{0}:{0}", capped(2048)));
  }

  void add_flash(Workload shape, bool packed) {
    shape.op = "flash";
    shape.features.packed = packed;
    // With few heads, it takes more sequences to fill a GPU.
    const int filling = std::max(32 / shape.q_heads, 1);
    using Batch = std::pair<int, std::int64_t>;
    for (const auto& [batch, length] :
         {Batch{1, 128}, {1, 512}, {filling, 2048}, {8 * filling, 512}, {filling, 8192}}) {
      add(shape, packed ? "prefill-packed" : "prefill",
          fmt::format("{0}x{1}:{1}", batch, capped(length)));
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
    shape.features.window = -1;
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

  void add_token_counts(const Workload& shape, std::string_view kind) {
    for (const char* sequences : {"8x1:1", "1x256:256", "1x2048:2048"}) add(shape, kind, sequences);
  }

  void add(Workload shape, std::string_view kind, const std::string& sequences) {
    shape.name =
        fmt::format("{}{} {}", kind, shape.features.window >= 0 ? "-window" : "", sequences);
    const std::string sizes =
        fmt::format("{}/{}x{}", shape.q_heads, shape.kv_heads, shape.head_dim);
    if (!seen_.insert(fmt::format("{} {} {}", shape.name, sizes, shape.rotary_dim)).second) return;
    if (std::ranges::count(workloads_, shape.name, &Workload::name) != 0)
      shape.name += fmt::format(" ({})", sizes);
    shape.sequences = parse_sequences(sequences);
    workloads_.push_back(std::move(shape));
  }

  std::int64_t max_length_;
  std::set<std::string> seen_;
  std::vector<Workload> workloads_;
};

}  // namespace

std::vector<Workload> workloads_of_model(const std::string& path, int tensor_parallel) {
  const ModelShape model = read_model(path, tensor_parallel);
  // What takes most of an engine's time goes first, in case a time budget ends the tuning.
  Calls calls(model.max_length);
  for (const LayerShape& layer : model.layers) {
    if (model.has_cache) {
      if (layer.mla) calls.add_decode(*layer.mla, "decode-absorbed");
      calls.add_decode(layer.attention, "decode");
      calls.add_mixed(layer.attention);
      calls.add_step(layer);
    }
    calls.add_flash(layer.attention, true);
    calls.add_flash(layer.attention, false);
  }
  for (const LayerShape& layer : model.layers) {
    if (layer.rotary) calls.add_rope(*layer.rotary);
    if (!model.has_cache) continue;
    if (layer.mla) calls.add_append(*layer.mla, "append-absorbed", std::nullopt);
    calls.add_append(layer.attention, "append", layer.rotary);
  }
  return calls.workloads();
}

}  // namespace nereid::cli
