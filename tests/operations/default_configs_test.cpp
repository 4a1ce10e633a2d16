// The shipped default configs, on every chip. NVRTC compiles them, and the interpreter runs them.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "operations/paged/operation.hpp"
#include "operations/trials/catalog.hpp"
#include "support/parallel.hpp"
#include "tests/harness/chips.hpp"

namespace nereid::test {
namespace {

/// Each kernel of these shapes is compiled.
std::vector<Workload> common_shapes() {
  return {{.dtype = Dtype::bf16, .head_dim = 128, .causal = true},
          {.dtype = Dtype::f16, .kv_heads = 32, .head_dim = 64, .causal = false}};
}

// With the common shapes, these two lists have heads of 128 and 64 in f16 and bf16, causal or not.
// Groups and packing vary along the way.

std::vector<Workload> other_wide_heads() {
  return {{.dtype = Dtype::bf16, .kv_heads = 32, .causal = false},
          {.dtype = Dtype::f16, .kv_heads = 4, .causal = true, .features = {.packed = true}},
          {.dtype = Dtype::f16, .q_heads = 28, .kv_heads = 4, .causal = false}};
}

std::vector<Workload> other_narrow_heads() {
  return {{.dtype = Dtype::bf16, .kv_heads = 4, .head_dim = 64, .causal = true},
          {.dtype = Dtype::bf16, .head_dim = 64, .causal = false, .features = {.packed = true}},
          {.dtype = Dtype::f16, .kv_heads = 2, .head_dim = 64, .causal = true}};
}

/// These take the most registers in flash attention.
std::vector<Workload> masked_kinds() {
  return {{.features = {.window = 100, .sinks = true, .packed = true}},
          {.features = {.mask = true}},
          {.dtype = Dtype::f16, .features = {.bias = Dtype::f16}},
          {.head_dim = 64, .causal = false, .features = {.bias = Dtype::f32}}};
}

/// Paged attention has other code for each of these. As it is slow to compile, only the kernel for
/// the greatest sizes is taken.
std::vector<Workload> paged_kinds() {
  return {{.features = {.packed = true}},
          {.features = {.find_prefixes = true}},
          {.features = {.packed = true, .find_prefixes = true}},
          {.dtype = Dtype::f32, .features = {.packed = true}},
          {.kv_dtype = Dtype::e4m3},
          {.head_dim = 64, .page_size = 1},
          {.page_size = 1, .features = {.packed = true}},
          {.kv_dtype = Dtype::i8, .features = {.packed = true}}};
}

/// These are tried at their least and greatest sizes, and compiled where they bring a new default.
std::vector<Workload> rarer_shapes() {
  std::vector<Workload> shapes;
  for (const Dtype dtype : {Dtype::bf16, Dtype::f32, Dtype::e4m3}) {
    for (const int head_dim : {64, 128, 192, 256, 512})
      shapes.push_back({.dtype = dtype, .head_dim = head_dim});
  }
  return shapes;
}

/// Looks for the sm_90 instruction that `hw::copy_async` warns of: cp.async with a uniform register
/// in its shared address.
bool has_illegal_copy(std::string_view cubin) {
  for (std::size_t at = 0; at + 16 <= cubin.size(); at += 16) {
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), &cubin[at], sizeof words);
    if ((words[0] & 0xfff) == 0xdae && (words[1] & 0xfcff) == 0x1c40) return true;
  }
  return false;
}

bool must_not_spill(const jit::KernelSpec& spec) {
  const auto is_one_of = [&](const char* name, Constant one, Constant other) {
    const auto found = spec.constants.find(name);
    return found != spec.constants.end() && (found->second == one || found->second == other);
  };
  return is_one_of("DTYPE", Dtype::f16, Dtype::bf16) &&
         is_one_of("KV_DTYPE", Dtype::f16, Dtype::bf16) && is_one_of("HEAD_DIM", 64, 128);
}

/// The key with sizes that make a few tiles, whatever its own were.
Key with_small_sizes(Key key) {
  const std::map<std::string_view, std::int64_t> sizes = {
      {"queries", 128}, {"keys", 512}, {"heads", 2}};
  for (std::size_t index = 0; index < key.sizes().size(); ++index) {
    const auto found = sizes.find(key.sizes()[index].name());
    key.set_size(index, found != sizes.end() ? found->second : 256);
  }
  return key;
}

/// The last key, and the first if `with_least`. A last key that only prefills has no decoding, so
/// it brings the last that has.
std::vector<Key> extremes_of(std::vector<Key> keys, bool with_least) {
  std::vector<Key> extremes = {keys.back()};
  if (with_least) extremes.push_back(keys.front());
  if (std::erase_if(keys, only_prefills) != 0) extremes.push_back(keys.back());
  return extremes;
}

enum class Coverage : std::uint8_t { all_sizes, greatest_size, new_defaults };

/// The kernels that one operation's defaults come to on one chip.
class Defaults {
 public:
  Defaults(const CatalogEntry& entry, const std::string& model)
      : entry_(entry), model_(model), chip_(Chip::named(model)) {}

  /// Gives the reason if the shape is not served.
  std::optional<std::string> add(const Workload& shape, Coverage coverage) {
    const bool is_rare = coverage == Coverage::new_defaults;
    const autotune::Operation& operation = *entry_.operation;
    try {
      std::vector<Key> keys = keys_of(shape);
      if (coverage != Coverage::all_sizes) keys = extremes_of(keys, is_rare);
      for (const Key& key : keys) {
        std::vector<Config> configs = operation.modelled_configs(key, chip_);
        if (configs.empty() || coverage != Coverage::all_sizes)
          configs = {operation.default_config(key, chip_)};
        for (const Config& config : configs) add(key, config, is_rare);
      }
      for (jit::KernelSpec& spec : untuned_specs(as_call(shape), chip_))
        specs_.push_back(std::move(spec));
    } catch (const Error& error) {
      return error.what();
    }
    return std::nullopt;
  }

  void add_served(const std::vector<Workload>& shapes, Coverage coverage) {
    for (const Workload& shape : shapes) {
      const auto refusal = add(shape, coverage);
      CHECK_MESSAGE(!refusal, name(), " on ", model_, ": ", refusal.value_or(""));
    }
  }

  void add_usual_shapes() {
    // Its shapes have no heads, and linear_test.cpp has the tiles between these.
    if (name() == "linear")
      return add_served({{.linear = {.inputs = 512, .outputs = 128}}}, Coverage::new_defaults);
    add_served(common_shapes(), Coverage::all_sizes);
    if (name() == "flash") add_served(masked_kinds(), Coverage::all_sizes);
    if (name() == "paged") add_served(paged_kinds(), Coverage::greatest_size);
    for (const Workload& shape : rarer_shapes()) add(shape, Coverage::new_defaults);
  }

  void add_other_16_bit_shapes() {
    if (name() != "flash" && name() != "paged") return;
    const Coverage coverage = is_mma_flash() ? Coverage::greatest_size : Coverage::all_sizes;
    add_served(other_wide_heads(), coverage);
    // Paged attention is slow to compile, and has many registers to spare for these.
    add_served(other_narrow_heads(), name() == "paged" ? Coverage::greatest_size : coverage);
  }

  /// Takes those of the configs that fit the shape, though an earlier rule goes before them.
  void add_fallbacks(const Workload& shape, std::vector<Config>& configs) {
    const Key key = keys_of(shape).back();
    std::erase_if(configs, [&](const Config& config) {
      try {
        specs_.push_back(entry_.operation->spec(key, config, chip_));
        first_uses_.emplace_back(key, config);
        return true;
      } catch (const Error&) {
        return false;
      }
    });
  }

  void compile() const {
    const jit::Nvrtc nvrtc(chip_, options().nvrtc, 0);
    parallel_for(specs_.size(), [&](std::size_t index) {
      const jit::KernelSpec& spec = specs_[index];
      INFO(spec.name, " for ", chip_.arch(), ": ", jit::to_string(spec.constants));
      CHECK(spec.shared_bytes <= chip_.shared_bytes);
      try {
        const jit::CacheEntry built = runtime().state().disk().find_or_build(spec, nvrtc).entry;
        constexpr int registers_per_block = 65536;
        CHECK(built.registers() > 0);
        CHECK(built.registers() * spec.threads <= registers_per_block);
        CHECK(!has_illegal_copy(built.build.binary));
        // Such a routine makes the driver hold gigabytes for the threads' stacks.
        CHECK(built.build.binary.find("__cuda_syscall") == std::string::npos);
        // Earlier assemblers spill a few words here and there.
        if (must_not_spill(spec) && !built.build.compiler.starts_with("NVRTC 12"))
          CHECK(built.spilled_bytes() == 0);
      } catch (const Error& error) {
        FAIL_CHECK(std::string(error.what()));
      }
    });
  }

  /// Each config once, against float64.
  void run() const {
    Runtime acting(acting_as(model_));
    parallel_for(first_uses_.size(), [&](std::size_t index) {
      const auto& [key, config] = first_uses_[index];
      INFO(name(), " as ", model_, " with ", to_string(config), ": ", to_string(key));
      try {
        const MakeTrial& make_trial = entry_.operation->definition().trial;
        check_accuracy(make_trial(acting, with_small_sizes(key), nullptr)->check(&config));
      } catch (const Error& error) {
        FAIL_CHECK(std::string(error.what()));
      }
    });
  }

  void erase_used(std::vector<Config>& configs) const {
    for (const auto& used : used_) {
      std::erase_if(configs,
                    [&](const Config& config) { return to_string(config) == used.second; });
    }
  }

 private:
  void add(const Key& key, const Config& config, bool is_rare) {
    if (!seen_.emplace(to_string(Key(key.constants(), {})), to_string(config)).second) return;
    jit::KernelSpec spec = entry_.operation->spec(key, config, chip_);
    Config run = config;
    run.constants.erase("TILED_COST");  // It differs for every shape, and changes no code path.
    const bool is_new = used_.emplace(spec.path, to_string(run)).second;
    if (is_new) first_uses_.emplace_back(key, config);
    if (is_new || !is_rare) specs_.push_back(std::move(spec));
  }

  [[nodiscard]] const std::string& name() const { return entry_.operation->name(); }

  /// It has two tiles, and `add_usual_shapes` takes both.
  [[nodiscard]] bool is_mma_flash() const { return name() == "flash" && !chip_.has_wgmma(); }

  [[nodiscard]] Workload as_call(Workload shape) const {
    shape.op = name();
    shape.sequences = {{1, 1}};
    return shape;
  }

  [[nodiscard]] std::vector<Key> keys_of(const Workload& shape) const {
    return entry_.keys(as_call(shape), {});
  }

  const CatalogEntry& entry_;
  std::string model_;
  Chip chip_;
  std::set<std::pair<std::string, std::string>> used_;  // Templates, with their configs.
  std::set<std::pair<std::string, std::string>> seen_;  // Shapes, likewise.
  std::vector<std::pair<Key, Config>> first_uses_;
  std::vector<jit::KernelSpec> specs_;
};

/// Visits the defaults of each operation on each chip.
void for_each_chip(void (Defaults::*visit)() const) {
  for (const CatalogEntry& entry : catalog()) {
    const std::string& name = entry.operation->name();
    std::vector<Config> unused = entry.operation->default_configs();
    for (const std::string chip : tested_chips) {
      Defaults defaults(entry, chip);
      defaults.add_usual_shapes();
      if (visit == &Defaults::compile) defaults.add_other_16_bit_shapes();
      (defaults.*visit)();
      defaults.erase_used(unused);
    }
    Defaults fallbacks(entry, "sm_90a");
    fallbacks.add_fallbacks(common_shapes()[0], unused);
    (fallbacks.*visit)();
    for (const Config& config : unused) {
      FAIL_CHECK("no shape here reaches ", name, "'s default ", to_string(config));
    }
  }
}

TEST_SUITE_BEGIN("host");

TEST_CASE("default configs: each compiles and fits its chip, with no spill for the usual heads") {
  for_each_chip(&Defaults::compile);
}

TEST_CASE("default configs: so does a step's, which also writes the new tokens") {
  for (const std::string chip : tested_chips) {
    Defaults defaults(catalog_entry("step"), chip);
    defaults.add_served(common_shapes(), Coverage::all_sizes);
    defaults.compile();
  }
}

TEST_CASE("default configs: nor do the features that take the most registers spill") {
  const auto compile = [](const char* operation, const char* chip, const Workload& shape) {
    Defaults defaults(catalog_entry(operation), chip);
    defaults.add_served({shape}, Coverage::all_sizes);
    defaults.compile();
  };
  compile("flash", "sm_90a", {.features = {.alibi = true, .packed = true}});
  compile("paged", "sm_90a", {.features = {.packed = true, .tree = true}});
  compile("paged", "sm_90a",
          {.features = {.window = 100, .soft_cap = 30, .sinks = true, .packed = true}});
}

TEST_CASE("default configs: each gives the right result as its chip") {
  for_each_chip(&Defaults::run);
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
