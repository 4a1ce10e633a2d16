#include "autotune/operation.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <optional>
#include <set>

#include "autotune/config.hpp"
#include "autotune/meta.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

using Rule = ConfigSpace::Rule;

constexpr Literal fingerprint_name = "FINGERPRINT";

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

}  // namespace

Shortlist::Shortlist(const std::vector<Estimate>& all, const Key& key) {
  Shortlist timed;
  for (const Estimate& estimate : all) {
    if (estimate.time) timed.estimates.push_back(&estimate);
  }
  // Each size takes four values, up to the power of two that it rounds to.
  Key::ExactSizes sizes{};
  const std::size_t axes = std::min(key.sizes().size(), sizes.size());
  for (int sample = 0; sample < 1 << 2 * axes && !timed.estimates.empty(); ++sample) {
    for (std::size_t axis = 0; axis < axes; ++axis) {
      const auto top = std::get<std::int64_t>(key.sizes()[axis].value());
      sizes[axis] = top - top / 7 * (sample >> 2 * axis & 3);
    }
    const Estimate* best = timed.estimates[timed.quickest(sizes)];
    if (std::ranges::count(estimates, best) == 0) estimates.push_back(best);
  }
}

std::size_t Shortlist::quickest(const Key::ExactSizes& sizes) const {
  std::pair<float, std::size_t> best = {INFINITY, 0};
  for (std::size_t index = 0; index < estimates.size() && estimates.size() > 1; ++index)
    best = std::min(best, {estimates[index]->time(sizes), index});
  return best.second;
}

Operation::Operation(KernelDefinition definition)
    : definition_(std::move(definition)),
      space_(definition_),
      signature_(definition_.name, definition_.parameters),
      source_(definition_, signature_, default_configs()),
      written_(written_parameters(definition_, signature_)),
      serial_(next_serial()) {
  check_names();
  const bool is_tritons = definition_.triton_folder != nullptr;
  require(!definition_.source.empty() || definition_.heuristics || is_tritons, "{} has no source",
          name());
  // Triton's autotuner checks no output, so its kernels need name none.
  require(!has_several_configs() || definition_.trial || !written_.empty() || is_tritons,
          "{} has several configs, so give it a trial or name what it writes in outputs", name());
  for (const KernelParameter& parameter : definition_.parameters) {
    require(is_tritons || jit::descriptor_element(parameter.type).empty(),
            "{}: only Triton's kernels have a tensordesc; pass {} as a struct", name(),
            parameter.name);
  }
  require(definition_.key.size() < Key::capacity, "{} has too many parameters in its key", name());
  for (const Literal& size : definition_.key)
    sizes_.push_back(signature_.index_of(size.text, jit::Signature::Type::Kind::integer));
  for (const Rule& rule : space_.defaults)
    check_is_heeded(rule.config, definition_.heuristics != nullptr);
}

/// `Meta`, the source and the records all find these by name alone.
void Operation::check_names() const {
  if (!definition_.record_name.empty()) jit::check_identifier(definition_.record_name);
  if (definition_.triton_folder) return;  // It has no source, and names such as "sizes.0".
  for (const Rule& rule : space_.defaults) {
    std::set<std::string_view> taken = {"NUM_WARPS", "NUM_STAGES", "NUM_CTAS"};
    const auto take = [&](std::string_view wanted) {
      jit::check_identifier(wanted);
      require(taken.insert(wanted).second, "{}: the name {} is already taken", name(), wanted);
    };
    for (const KernelParameter& parameter : definition_.parameters) take(parameter.name);
    for (const auto& [constant, value] : rule.config.constants) take(constant);
  }
}

/// Unlike Triton, NVRTC neither pipelines a loop nor divides a program among blocks.
void Operation::check_is_heeded(const Config& config, bool heuristics_set_ctas) const {
  if (definition_.triton_folder) return;
  require(config.num_stages <= 1 || definition_.heuristics || source_.mentions("NUM_STAGES"),
          "{} does not use NUM_STAGES, so num_stages can only be 1", name());
  require(config.num_ctas <= 1 || heuristics_set_ctas || source_.mentions("NUM_CTAS"),
          "{} does not use NUM_CTAS, so num_ctas can only be 1", name());
  require(config.maxnreg == 0 || !source_.mentions("__launch_bounds__"),
          "{} has __launch_bounds__, which would override maxnreg; use NEREID_BOUNDS", name());
}

bool Operation::is_setting(const std::string& keyword) const {
  require(!definition_.triton_folder,
          "{} has no parameter {}; its folder fixes its constants and its config", name(), keyword);
  const auto sets = [&](const Rule& rule) { return rule.config.constants.contains(keyword); };
  if (is_named_field(keyword) || std::ranges::any_of(space_.defaults, sets)) return true;
  const bool may_be_read = definition_.heuristics || definition_.prune;
  require(source_.mentions(keyword) ||
              definition_.configs_yaml.find(keyword) != std::string::npos ||
              (may_be_read && named_field_near(keyword).empty()),
          "{} has no parameter, constant or setting named {}", name(), keyword);
  return false;
}

Key Operation::key_of(const Call& call, jit::PackedArguments& packed) const {
  signature_.pack(call.arguments, call.constants, packed);
  std::array<KernelConstant, Key::capacity> sizes;
  for (std::size_t index = 0; index < sizes_.size(); ++index) {
    sizes[index] = {definition_.key[index],
                    std::get<std::int64_t>(call.arguments[sizes_[index]].value())};
  }
  return {call.constants, std::span(sizes).first(sizes_.size())};
}

Key Operation::recorded(const Key& whole) const {
  std::vector<KernelConstant> kept;
  std::ranges::copy_if(whole.constants(), std::back_inserter(kept), [&](const auto& constant) {
    return std::ranges::count(definition_.unrecorded, constant.name(), &Literal::text) == 0;
  });
  Key key = kept.size() == whole.constants().size() ? whole : Key(kept, whole.sizes());
  key.headers = whole.headers;
  require(std::ranges::count(key.constants(), fingerprint_name.text, &KernelConstant::name) == 0,
          "{}: the name {} is already taken", name(), fingerprint_name.text);
  if (definition_.record_name.empty())
    key.add_constants(std::array{KernelConstant(fingerprint_name, source_.fingerprint())});
  return key;
}

Specialisation Operation::specialise(const Key& key, const Config& config, const Chip& chip) const {
  Specialisation made{.constants = {config.constants.begin(), config.constants.end()},
                      .threads = 32 * config.num_warps};
  made.constants["NUM_WARPS"] = config.num_warps;
  if (config.num_stages != 0) made.constants["NUM_STAGES"] = config.num_stages;
  for (const KernelConstant& constant : key.constants()) {
    const std::string_view wanted = constant.name();
    require(std::ranges::count(definition_.parameters, wanted, &KernelParameter::name) == 0 &&
                made.constants.emplace(wanted, constant.value()).second,
            "the name {} is already taken", wanted);
  }
  const NamedValues meta(key, config, chip, made.constants);
  if (definition_.prune && definition_.prune(meta))
    fail(ErrorCode::invalid_argument, "it is pruned for {}", to_string(key));
  if (definition_.heuristics) definition_.heuristics(made, meta);
  check_is_heeded(config, made.constants.contains("NUM_CTAS"));
  if (source_.mentions("NUM_CTAS")) made.constants["NUM_CTAS"] = std::max(config.num_ctas, 1);
  if (source_.mentions("NUM_STAGES")) made.constants.try_emplace("NUM_STAGES", 1);
  // These have no text to tell them apart once loaded, and may have a NUM_STAGES of their own.
  if (definition_.triton_folder) made.path = fmt::format("<{} {}>", serial_, to_string(config));
  if (made.path.empty()) made.path = KernelSource::path;
  return made;
}

jit::TritonFolder Operation::triton_folder(const Config& config, const Constants& constants) const {
  if (!definition_.triton_folder) return {};
  return {[this, config, constants] { return definition_.triton_folder(config, constants); }};
}

jit::KernelSpec Operation::spec(const Key& key, const Config& config, const Chip& chip) const {
  try {
    check_ranges(config);
    require_supported(config.num_ctas <= 1 || chip.has_clusters(), "clusters need sm_90 or later");
    require_supported(config.num_ctas <= chip.largest_cluster,
                      "num_ctas can be {} at most on this part of the GPU", chip.largest_cluster);
    Specialisation made = specialise(key, config, chip);
    require(made.threads > 0 && made.threads <= 1024 && made.threads % 32 == 0,
            "a block has 1 to 32 whole warps, not {} threads", made.threads);
    require(made.blocks_per_multiprocessor > 0, "blocks_per_multiprocessor must be positive");
    require(made.shared_bytes <= chip.shared_bytes,
            "it needs {} bytes of shared memory, and a block can have {}; use smaller tiles or "
            "fewer stages",
            made.shared_bytes, chip.shared_bytes);
    FileSet files;
    if (key.headers != nullptr) files.insert(key.headers->begin(), key.headers->end());
    files.insert(source_.files().begin(), source_.files().end());
    jit::TritonFolder folder = triton_folder(config, made.constants);
    return {.name = definition_.name,
            .path = std::move(made.path),
            .constants = std::move(made.constants),
            .threads = made.threads,
            .shared_bytes = made.shared_bytes,
            .blocks_per_multiprocessor = made.blocks_per_multiprocessor,
            .max_registers = config.maxnreg,
            .starts_early = definition_.launch_pdl,
            .files = std::move(files),
            .cluster_blocks = std::max(config.num_ctas, 1),
            .preludes = std::move(made.preludes),
            .triton_folder = std::move(folder)};
  } catch (const Error& error) {
    fail(error.code(), "{} cannot run with {} on {}: {}", name(), to_string(config), chip.arch(),
         error.what());
  }
}

std::vector<jit::KernelSpec> Operation::distinct_specs(
    std::span<const Key> keys, const Chip& chip,
    const std::function<std::vector<Config>(const Key&)>& configs_for) const {
  std::vector<jit::KernelSpec> specs;
  for (const Key& key : keys) {
    for (const Config& config : configs_for(key)) {
      jit::KernelSpec next = spec(key, config, chip);
      if (std::ranges::count(specs, next) == 0) specs.push_back(std::move(next));
    }
  }
  return specs;
}

const std::vector<Estimate>& Operation::estimates(const Key& key, const Chip& chip) const {
  static const std::vector<Estimate> none;
  if (!definition_.perf_model) return none;
  const Key constants(key.constants(), {});
  const std::scoped_lock lock(mutex_);
  for (const auto& [known, known_chip, estimates] : estimates_) {
    if (known == constants && known_chip == chip) return estimates;
  }
  std::exception_ptr refusal;
  const auto occupancy = [&](const Config& config) {
    try {
      return spec(key, config, chip).blocks_per_multiprocessor;
    } catch (const Error&) {
      if (!refusal) refusal = std::current_exception();
      return 0;
    }
  };
  std::vector<Estimate> made = definition_.perf_model(key, chip, occupancy);
  if (made.empty() && refusal) std::rethrow_exception(refusal);
  return std::get<2>(estimates_.emplace_back(constants, chip, std::move(made)));
}

std::vector<Config> Operation::modelled_configs(const Key& key, const Chip& chip) const {
  std::vector<Config> configs;
  for (const Estimate& estimate : estimates(key, chip)) {
    if (estimate.time && std::isfinite(estimate.time(key.exact_sizes())))
      configs.push_back(estimate.config);
  }
  return configs;
}

std::vector<Config> Operation::preferred(const Key& key, const Chip& chip, bool is_exact) const {
  std::vector<Config> configs;
  for (const Rule& rule : space_.defaults) {
    if (rule.holds_for(key)) configs.push_back(rule.config);
  }
  // A shortlist starts with the quickest for the rounded sizes.
  const Shortlist list = shortlist(key, chip);
  if (!list.estimates.empty())
    configs.push_back(list.estimates[is_exact ? list.quickest(key.exact_sizes()) : 0]->config);
  for (const Estimate& estimate : estimates(key, chip)) configs.push_back(estimate.config);
  return configs;
}

Config Operation::default_config(const Key& key, const Chip& chip, const Config& changes) const {
  const std::vector<Config> configs = preferred(key, chip, changes == Config{});
  if (changes != Config{} && std::ranges::count(configs, changes) != 0) return changes;

  std::string last_refusal = fmt::format("{} has no default config for {}", name(), to_string(key));
  const Settings wanted = settings_of(changes);
  std::optional<Config> best;
  std::ptrdiff_t most_alike = -1;
  for (const Config& config : configs) {
    const std::ptrdiff_t alike = std::ranges::count_if(
        settings_of(config),
        [&](const auto& setting) { return std::ranges::count(wanted, setting) != 0; });
    if (alike <= most_alike) continue;
    try {
      const Config changed = overlay(config, changes);
      std::ignore = spec(key, changed, chip);
      if (alike == std::ssize(wanted)) return changed;
      best = changed;
      most_alike = alike;
    } catch (const Error& error) {
      last_refusal = error.what();
    }
  }
  if (best) return *best;
  // `spec` will say what is wrong with the changes.
  if (!wanted.empty()) return overlay(default_config(key, chip), changes);
  throw Error(ErrorCode::unsupported, last_refusal);
}

std::vector<Config> Operation::default_configs() const {
  std::vector<Config> configs;
  std::ranges::transform(space_.defaults, std::back_inserter(configs), &Rule::config);
  return configs;
}

std::vector<Config> Operation::with_fitting(std::vector<Config> configs,
                                            const std::vector<Config>& others, const Key& key,
                                            const Chip& chip) const {
  for (const Config& config : others) {
    if (std::ranges::count(configs, config) == 0 &&
        succeeds([&] { return spec(key, config, chip); }))
      configs.push_back(config);
  }
  return configs;
}

std::vector<Config> Operation::candidates(const Key& key, const Chip& chip) const {
  const Config usual = default_config(key, chip);
  std::vector<Config> space = space_.search.empty() ? default_configs() : std::vector{usual};
  for (const auto& [name, values] : space_.search) {
    // A model's configs have only the settings that their kernel takes.
    if (definition_.perf_model && !is_named_field(name) && !usual.constants.contains(name))
      continue;
    std::vector<Config> wider;
    for (Config config : space) {
      for (const int value : values) {
        set(config, name, value);
        wider.push_back(config);
      }
    }
    // Where none of the values fits, the other settings must still be searched.
    if (definition_.perf_model && std::ranges::count(wider, usual) == 0)
      std::ranges::copy(space, std::back_inserter(wider));
    space = std::move(wider);
  }
  std::ranges::copy(modelled_configs(key, chip), std::back_inserter(space));
  return with_fitting({usual}, space, key, chip);
}

std::vector<Config> Operation::first_use_candidates(const Key& key, const Chip& chip) const {
  if (!space_.verified) return candidates(key, chip);
  std::vector<Config> configs = *space_.verified;
  for (Rule rule : space_.defaults) {
    if (!rule.strict) rule.up_to.clear();
    if (rule.holds_for(key)) configs.push_back(rule.config);
  }
  std::ranges::copy(modelled_configs(key, chip), std::back_inserter(configs));
  return with_fitting({default_config(key, chip)}, configs, key, chip);
}

bool Operation::treats_alike(const Key& one, const Key& other, const Chip& chip) const {
  if (definition_.perf_model) return preferred(one, chip, false) == preferred(other, chip, false);
  const auto first_rule = [&](const Key& key) {
    return std::ranges::find_if(space_.defaults, [&](const Rule& rule) {
      return rule.holds_for(key) && succeeds([&] { return spec(key, rule.config, chip); });
    });
  };
  const auto kept = [&](const Key& key) { return with_fitting({}, default_configs(), key, chip); };
  return first_rule(one) == first_rule(other) &&
         (!space_.search.empty() || kept(one) == kept(other));
}

}  // namespace nereid::autotune
