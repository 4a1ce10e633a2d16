#include "operations/kv_cache/kernels.hpp"

#include "kernel_templates/kv_cache/params.h"
#include "operations/paged/operation.hpp"
#include "support/lasting.hpp"

namespace nereid {
namespace {

void add_cache_constants(Specialisation& spec, const Key& key) {
  spec.constants.insert({{"CACHE_BATCH", 1}, {"OUT_OF_PLACE", 1}});
  if (key.number("WHOLE_ROWS") != 0) spec.constants["PAGE_SIZE"] = kernel::whole_row;
}

KernelDefinition cache_step() {
  KernelDefinition step = paged_definition();
  step.parameters = {{"params", struct_type<kernel::CacheStepParams>()}};
  step.heuristics = [paged = step.heuristics](Specialisation& spec, const Meta& meta) {
    add_cache_constants(spec, meta.key);
    paged(spec, meta);
    if (meta.key.number("MIXED") == 0)
      spec.preludes.emplace_back("kernel_templates/kv_cache/prologue.cuh");
  };
  step.record_name = "cache_step";
  // It takes the config that tuning has found for paged attention.
  step.trial = [](Runtime&, const Key&, Stream) { return nullptr; };
  return step;
}

}  // namespace

const JitKernel& cache_step_kernel() {
  static const auto& made = lasting<JitKernel>(cache_step());
  return made;
}

const JitKernel& cache_append_kernel() {
  static const auto& made = lasting<JitKernel>(KernelDefinition{
      .name = "nereid_cache_append",
      .parameters = {{"params", struct_type<kernel::CacheAppendParams>()}},
      .heuristics =
          [](Specialisation& spec, const Meta& meta) {
            spec.path = "kernel_templates/kv_cache/append.cuh";
            spec.constants["RAGGED"] = 0;
            add_cache_constants(spec, meta.key);
          },
      .launch_pdl = true,
      .configs = {{.num_warps = 8}},
  });
  return made;
}

}  // namespace nereid
