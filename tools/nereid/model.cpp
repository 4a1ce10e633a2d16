#include "tools/nereid/model.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "tools/nereid/model_config.hpp"

namespace nereid::cli {
namespace {

/// A record also serves the sizes around it, so these need only reach each range of sizes that has
/// a default of its own.
class Calls {
 public:
  explicit Calls(const ModelShape& model) : model_(model) {}

  void add_paged(std::int64_t window) {
    const Workload shape = attention("paged", window);
    using Batch = std::pair<int, std::int64_t>;
    for (const auto& [batch, keys] :
         {Batch{1, 1024}, {1, 8192}, {1, 32768}, {4, 4096}, {32, 2048}, {64, 512}, {64, 4096}}) {
      add(shape, "decode", fmt::format("{}x1:{}", batch, capped(keys)));
    }
    add(shape, "mixed", fmt::format("1x{}:{} 31x1:{}", capped(512), capped(4096), capped(2048)));
  }

  void add_flash(std::int64_t window, bool packed) {
    Workload shape = attention("flash", window);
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

  void add_append() {
    Workload shape = attention("append", -1);
    add_token_counts(shape, "append");
    if (!model_.rotary || model_.rotary->head_dim != shape.head_dim) return;
    shape.rotary_dim = model_.rotary->rotary_dim;
    shape.pairing = model_.rotary->pairing;
    add_token_counts(shape, "append-rope");
  }

  [[nodiscard]] const std::vector<Workload>& workloads() const { return workloads_; }

 private:
  [[nodiscard]] std::int64_t capped(std::int64_t length) const {
    return std::min(length, model_.max_length);
  }

  [[nodiscard]] Workload attention(const char* op, std::int64_t window) const {
    Workload shape = model_.attention;
    shape.op = op;
    shape.features.window = window;
    return shape;
  }

  void add_token_counts(const Workload& shape, std::string_view kind) {
    for (const char* sequences : {"8x1:1", "1x256:256", "1x2048:2048"}) add(shape, kind, sequences);
  }

  void add(Workload shape, std::string_view kind, const std::string& sequences) {
    shape.name =
        fmt::format("{}{} {}", kind, shape.features.window >= 0 ? "-window" : "", sequences);
    shape.sequences = parse_sequences(sequences);
    if (std::ranges::count(workloads_, shape.name, &Workload::name) == 0)
      workloads_.push_back(std::move(shape));
  }

  const ModelShape& model_;
  std::vector<Workload> workloads_;
};

}  // namespace

std::vector<Workload> workloads_of_model(const std::string& path, int tensor_parallel) {
  const ModelShape model = read_model(path, tensor_parallel);
  const bool has_cache = model.attention.causal;
  // What takes most of an engine's time goes first, in case a time budget ends the tuning.
  Calls calls(model);
  for (const std::int64_t window : model.windows) {
    if (has_cache) calls.add_paged(window);
    calls.add_flash(window, true);
    calls.add_flash(window, false);
  }
  if (model.rotary) calls.add_rope(*model.rotary);
  if (has_cache) calls.add_append();
  return calls.workloads();
}

}  // namespace nereid::cli
