// The shipped default configs, on every chip. NVRTC alone is needed.
#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "autotune/runtime_state.hpp"
#include "jit/nvrtc.hpp"
#include "kernel_templates/catalog.hpp"
#include "support/parallel.hpp"
#include "tests/support.hpp"

namespace nereid::test {
namespace {

using Names = std::vector<std::string>;

Names all_archs() { return {"sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"}; }

/// Where each operation must serve the common shapes.
std::map<std::string, Names> required_archs() {
  return {{"rope", all_archs()},
          {"flash", all_archs()},
          {"paged", all_archs()},
          {"append", all_archs()},
          {"merge", all_archs()}};
}

/// Each kernel of these shapes is compiled.
std::vector<Workload> common_shapes() {
  return {{.dtype = Dtype::bf16, .head_dim = 128, .causal = true},
          {.dtype = Dtype::f16, .kv_heads = 32, .head_dim = 64, .causal = false}};
}

/// Paged attention has other code for each of these. As it is slow to compile, only the kernel for
/// the greatest sizes is taken.
std::vector<Workload> paged_kinds() {
  return {{.features = {.packed = true}},
          {.features = {.find_prefixes = true}},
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

enum class Coverage : std::uint8_t { all_sizes, greatest_size, new_defaults };

/// The kernels that one operation's defaults come to on one chip.
class Defaults {
 public:
  Defaults(const CatalogEntry& entry, const std::string& arch)
      : entry_(entry), chip_(Chip::named(arch)) {}

  /// Gives the reason if the shape is not served.
  std::optional<std::string> add(const Workload& shape, Coverage coverage) {
    const bool is_rare = coverage == Coverage::new_defaults;
    const autotune::Operation& operation = *entry_.operation;
    try {
      std::vector<Key> keys = keys_of(shape);
      if (is_rare) keys = {keys.front(), keys.back()};
      if (coverage == Coverage::greatest_size) keys = {keys.back()};
      for (const Key& key : keys) {
        const Config config = operation.default_config(key, chip_);
        jit::KernelSpec spec = operation.spec(key, config, chip_);
        const bool is_new = used_.emplace(spec.path, to_string(config)).second;
        if (is_rare ? is_new : std::ranges::count(specs_, spec) == 0) {
          specs_.push_back(std::move(spec));
        }
      }
      for (jit::KernelSpec& spec : untuned_specs(as_call(shape), chip_))
        specs_.push_back(std::move(spec));
    } catch (const Error& error) {
      return error.what();
    }
    return std::nullopt;
  }

  /// Takes those of the configs that fit the shape, though an earlier rule goes before them.
  void add_fallbacks(const Workload& shape, std::vector<Config>& configs) {
    const Key key = keys_of(shape).back();
    std::erase_if(configs, [&](const Config& config) {
      try {
        specs_.push_back(entry_.operation->spec(key, config, chip_));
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
  [[nodiscard]] Workload as_call(Workload shape) const {
    shape.op = entry_.operation->name();
    shape.sequences = {{1, 1}};
    return shape;
  }

  [[nodiscard]] std::vector<Key> keys_of(const Workload& shape) const {
    return entry_.keys(as_call(shape), {});
  }

  const CatalogEntry& entry_;
  Chip chip_;
  std::set<std::pair<std::string, std::string>> used_;  // Templates, with their configs.
  std::vector<jit::KernelSpec> specs_;
};

TEST_CASE("default configs: each compiles, and fits its chip" * doctest::test_suite("host")) {
  for (const CatalogEntry& entry : catalog()) {
    const std::string& name = entry.operation->name();
    REQUIRE_MESSAGE(required_archs().contains(name), name, " is missing from required_archs");
    std::vector<Config> unused = entry.operation->default_configs();
    for (const std::string& arch : all_archs()) {
      Defaults defaults(entry, arch);
      const bool required = std::ranges::count(required_archs().at(name), arch) != 0;
      const auto add_served = [&](const std::vector<Workload>& shapes, Coverage coverage) {
        for (const Workload& shape : shapes) {
          const auto refusal = defaults.add(shape, coverage);
          if (required) CHECK_MESSAGE(!refusal, name, " on ", arch, ": ", refusal.value_or(""));
        }
      };
      add_served(common_shapes(), Coverage::all_sizes);
      if (name == "paged") add_served(paged_kinds(), Coverage::greatest_size);
      for (const Workload& shape : rarer_shapes()) defaults.add(shape, Coverage::new_defaults);
      defaults.compile();
      defaults.erase_used(unused);
    }
    Defaults fallbacks(entry, "sm_90a");
    // A decode kernel would take the configs of ragged batches too, and ignore half of each.
    if (name == "paged") fallbacks.add_fallbacks(paged_kinds()[0], unused);
    fallbacks.add_fallbacks(common_shapes()[0], unused);
    fallbacks.compile();
    for (const Config& config : unused) {
      FAIL_CHECK("no shape here reaches ", name, "'s default ", to_string(config));
    }
  }
}

}  // namespace
}  // namespace nereid::test
