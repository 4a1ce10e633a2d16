// A first use tunes inside its host, which a faulting kernel would take down. So every config that
// it may try is run here.
#include <set>

#include "autotune/runtime_state.hpp"
#include "operations/trials/catalog.hpp"
#include "support/parallel.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

/// Most heads are narrow, so that the largest tiles fit too.
std::vector<Workload> workloads_of(const std::string& op) {
  const Workload usual{.op = op,
                       .q_heads = 8,
                       .kv_heads = 2,
                       .head_dim = 64,
                       .sequences = {{300, 300}, {300, 300}},
                       .timed = false};
  Workload masked = usual;
  masked.features.mask = true;
  Workload fp8 = usual;
  fp8.dtype = fp8.kv_dtype = Dtype::e4m3;
  Workload wide = usual;
  wide.head_dim = wide.value_dim = 256;
  Workload wide_packed = wide;
  wide_packed.features.packed = true;
  Workload f32 = usual;
  f32.dtype = f32.kv_dtype = Dtype::f32;
  Workload full = usual;
  full.causal = false;
  if (op == "flash") {
    std::vector<Workload> flash = {usual, full, masked, fp8, wide, wide_packed, f32};
    for (Workload& workload : flash) workload.sequences.assign(2, {300, 2100});  // These split.
    return flash;
  }
  if (op != "paged") return {usual};
  std::vector<Workload> paged = {f32};
  Workload small_pages = usual;
  small_pages.page_size = 1;
  Workload wider = usual;
  wider.head_dim = wider.value_dim = 128;
  fp8.dtype = usual.dtype;
  const auto add_decode = [&](Workload workload, int batch, int keys = 700) {
    workload.sequences.assign(batch, {1, 33});
    workload.sequences.front().keys = keys;
    paged.push_back(workload);
  };
  for (const Workload& workload : {usual, fp8, small_pages, wider}) {
    paged.push_back(workload);
    // Clusters of several sizes, or none.
    add_decode(workload, 9);
  }
  wider.page_size = 4;
  add_decode(wider, 40);
  add_decode(wide, 9);
  return paged;
}

void check_first_use_candidates(const std::string& op) {
  const CatalogEntry& entry = catalog_entry(op);
  autotune::Dispatcher& dispatcher = runtime().state().dispatcher(nullptr);
  const Chip& chip = dispatcher.device()->chip();
  for (const Workload& workload : workloads_of(op)) {
    const auto trial = entry.trial(runtime(), workload, nullptr);
    const Key key = trial->key();
    const std::vector<Config> configs = entry.operation->first_use_candidates(key, chip);
    parallel_for(configs.size(), [&](std::size_t index) {
      std::ignore = dispatcher.kernels().get(entry.operation->spec(key, configs[index], chip));
    });
    for (const Config& config : configs) {
      INFO(op, " with ", to_string(config));
      check_accuracy(trial->check(&config));
    }
  }
}

TEST_CASE("first use: on Hopper, the tests below reach every rule" * doctest::test_suite("host")) {
  for (const std::string op : {"rope", "append", "merge"}) {
    const CatalogEntry& entry = catalog_entry(op);
    std::set<std::string> reached;
    for (const Workload& workload : workloads_of(op)) {
      const Key key = entry.trial(interpreter(), workload, nullptr)->key();
      for (const Config& config : entry.operation->first_use_candidates(key, Chip::named("sm_90a")))
        reached.insert(to_string(config));
    }
    for (const Config& config : entry.operation->default_configs())
      CHECK_MESSAGE(reached.contains(to_string(config)), "no workload reaches ", to_string(config));
  }
}

TEST_CASE("first use: every config of rotary, append and merge is right" * needs_gpu()) {
  for (const char* op : {"rope", "append", "merge"}) check_first_use_candidates(op);
}

TEST_CASE("first use: every config of flash attention is right" * needs_gpu()) {
  check_first_use_candidates("flash");
}

TEST_CASE("first use: every config of paged attention is right" * needs_gpu()) {
  check_first_use_candidates("paged");
}

TEST_CASE("first use: a paged trial has its call's key, though the table is wider than any pool" *
          doctest::test_suite("host")) {
  const CatalogEntry& paged = catalog_entry("paged");
  const Workload shape{.op = "paged", .head_dim = 8, .sequences = {{1, 1}}};
  Key key = paged.keys(shape, {.max_batch = 64}).back();
  key.set_size(1, 32768);
  CHECK(to_string(paged.operation->definition().trial(interpreter(), key, nullptr)->key()) ==
        to_string(key));
}

TEST_CASE("a rule can limit a product of sizes and constants" * doctest::test_suite("host")) {
  const JitKernel kernel({.name = "product",
                          .source = "// It is never compiled.",
                          .configs_yaml = R"(
defaults:
  - {up_to: {rows * WIDTH: 256}, config: {num_warps: 1}}
  - config: {num_warps: 2}
)",
                          .trial = add_trial});
  const auto warps = [&](int width, std::int64_t rows) {
    const Key key({{"WIDTH", width}}, {{"rows", rows}});
    return kernel.operation().default_config(key, Chip::named("sm_90a")).num_warps;
  };
  CHECK(warps(4, 64) == 1);
  CHECK(warps(5, 64) == 2);
  CHECK(warps(1 << 30, std::int64_t{1} << 40) == 2);
}

TEST_CASE("first use: it tries only the defaults and the verified configs that fit" *
          doctest::test_suite("host")) {
  const JitKernel narrow({.name = "narrow",
                          .source = "// It is never compiled.",
                          .configs_yaml = R"(
defaults:
  - {when: {KIND: 2}, config: {num_warps: 1}}
  - {up_to: {rows: 4}, config: {num_warps: 2}}
  - {up_to: {rows: 8}, strict: true, config: {num_warps: 7}}
  - config: {num_warps: 3}
  - {up_to: {rows: 64}, strict: true, config: {num_warps: 8}}
verified: [{num_warps: 4}, {num_warps: 9}]
search: {num_warps: [5, 6]}
)",
                          .prune = [](const Meta& meta) { return meta.config.num_warps > 8; },
                          .trial = add_trial});
  const Key key({{"KIND", 1}}, {{"rows", 64}});
  CHECK(
      narrow.operation().first_use_candidates(key, Chip::named("sm_90a")) ==
      std::vector<Config>{{.num_warps = 3}, {.num_warps = 4}, {.num_warps = 2}, {.num_warps = 8}});
}

}  // namespace
}  // namespace nereid::test
