#include "support/dtype.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/readers/model/layers.hpp"
#include "tools/nereid/table.hpp"

namespace nereid::cli {

int info_model(const Options& options) {
  const ModelShape model = read_model(options.workloads.model, options.workloads.tensor_parallel);
  const auto unless_zero = [](int count) { return count == 0 ? Table::Cell() : count; };
  Table table({"q_heads", "kv_heads", "head_dim", "value_dim", "window", "sinks", "position_axes",
               "rotary_dim", "interleaved", "qk_norm", "soft_cap", "alibi", "chunk", "kv_lora_rank",
               "causal", "dtype"});
  for (const LayerShape& layer : model.layers) {
    const LayerRotary rotary = layer.rotary.value_or(LayerRotary());
    table.add({layer.q_heads, layer.kv_heads, layer.head_dim, layer.value_dim,
               unless_zero(layer.window), layer.sinks, rotary.position_axes, rotary.dim,
               rotary.pairing == Pairing::interleaved, layer.qk_norm,
               layer.soft_cap == 0 ? Table::Cell() : Figure{layer.soft_cap, "{}"}, layer.alibi,
               unless_zero(layer.chunk), unless_zero(layer.kv_lora_rank), model.is_causal,
               std::string(name_of(model.dtype))});
  }
  table.print(options.json);
  return 0;
}

}  // namespace nereid::cli
