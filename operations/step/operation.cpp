#include "operations/step/operation.hpp"

#include "autotune/operation.hpp"
#include "operations/attention/shape_class.hpp"
#include "operations/paged/operation.hpp"

namespace nereid {
namespace {

constexpr std::array<Literal, 7> token_constants = {
    "K_HEADS", "ROTARY_DIM", "INTERLEAVED", "POSITION_AXES", "TABLES", "NORMS", "VECTOR"};

void specialise_tokens(Specialisation& spec, const Meta& meta) {
  const Key& key = meta.key;
  const bool transforms_queries = key.number("NORMS") % 2 != 0 || key.number("ROTARY_DIM") != 0;
  const int q_heads = transforms_queries ? key.constant("K_HEADS") * key.constant("GROUP") : 0;
  const int needed =
      kernel::token_shared_bytes(key.constant("ROTARY_DIM"), key.number("NORMS") != 0,
                                 key.constant("HEAD_DIM"), q_heads + key.constant("K_HEADS"));
  const int bytes = hw::round_up(std::max(needed, 1), kernel::paged_control_bytes);
  spec.path = "kernel_templates/step/decode.cuh";
  const bool has_tables = std::holds_alternative<Dtype>(key.at("TABLES"));
  spec.constants["TABLES"] = flag(has_tables);
  spec.constants.insert({{"TABLE_DTYPE", has_tables ? key.dtype("TABLES") : Dtype::f32},
                         {"Q_NORM", key.number("NORMS") % 2},
                         {"K_NORM", key.number("NORMS") / 2},
                         {"Q_HEADS", q_heads},
                         {"OUT_OF_PLACE", 1},
                         {"READS_BATCH", 1},
                         {"APPEND_WARPS", kernel::spare_warps_of(meta.config.num_warps)},
                         {"TOKEN_SHARED_BYTES", bytes}});
  spec.shared_bytes += bytes;
}

KernelDefinition definition() {
  KernelDefinition step = paged_kernel().operation().definition();
  step.parameters = {{"params", struct_type<StepParams>()}};
  step.unrecorded.insert(step.unrecorded.end(), token_constants.begin(), token_constants.end());
  step.heuristics = [paged = step.heuristics](Specialisation& spec, const Meta& meta) {
    paged(spec, meta);
    if (spec.constants.contains("VECTOR")) specialise_tokens(spec, meta);
  };
  return step;
}

}  // namespace

const JitKernel& step_kernel() {
  static const auto& made = lasting<JitKernel>(definition());
  return made;
}

bool add_tokens(Key& key, const TokenClass& tokens, int vector) {
  const RopeShape& rotary = tokens.rotary;
  if (key.number("MIXED") != 0 || rotary.dtype != key.dtype("DTYPE")) return false;
  key.add_constants(Key::List{{"K_HEADS", rotary.k_heads},
                              {"ROTARY_DIM", rotary.rotary_dim},
                              {"INTERLEAVED", flag(rotary.pairing == Pairing::interleaved)},
                              {"POSITION_AXES", rotary.position_axes},
                              {"TABLES", rotary.table_dtype ? Constant(*rotary.table_dtype) : 0},
                              {"NORMS", flag(tokens.q_norm) + 2 * flag(tokens.k_norm)},
                              {"VECTOR", vector}});
  return true;
}

}  // namespace nereid
