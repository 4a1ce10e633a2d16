// The tuner, on the GPU if there is one, and otherwise on a pretended one.
#include <cmath>

#include "autotune/runtime_state.hpp"
#include "operations/trials/catalog.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/pretend_gpu.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

/// The faulty variants are the fastest of all.
double pretended_microseconds(const jit::KernelSpec& spec) {
  const auto variant = std::get<std::int64_t>(spec.constants.at("VARIANT"));
  if (variant == right) return 9;
  if (variant == right_and_faster) return 7;
  return variant == right_and_fastest ? 5 : 1;
}

/// What one process has. Those of a sandbox share their records.
struct Process {
  Process(Sandbox& sandbox, bool autotune, bool pretended = !on_gpu())
      : runtime([&] {
          // Sharing the suite's kernels saves compiling every candidate in every test.
          const fs::path kernels = fs::path(options().cache_dir) / "kernels";
          create_private_directories(kernels);
          create_private_directories(sandbox.cache_dir());
          std::error_code exists;
          fs::create_directory_symlink(kernels, sandbox.cache_dir() / "kernels", exists);
          RuntimeOptions chosen = sandbox.options();
          chosen.autotune = autotune;
          chosen.interpret = pretended;
          return chosen;
        }()) {
    if (pretended) pretend_gpu(runtime, pretended_microseconds);
  }

  autotune::Dispatcher& dispatcher() { return runtime.state().dispatcher(nullptr); }

  autotune::Tuning tune() {
    return dispatcher().tune(add_operation(), add_key(), *add_trial(runtime, add_key(), nullptr));
  }

  Runtime runtime;
};

constexpr std::string_view pretended_records = "cache/records/Pretend-GPU.yaml";

TEST_CASE("tuner: faulty candidates are dropped, and a later process uses the winner") {
  Sandbox sandbox;
  Process tuner(sandbox, false);
  Sums sums(tuner.runtime);
  CHECK(sums.add().source == ConfigSource::shipped_default);

  const autotune::Tuning tuning = tuner.tune();
  REQUIRE(tuning.candidates.size() == 7);
  const auto dropped = [&](int variant) { return tuning.candidates[variant - 1].dropped; };
  check_words(dropped(wrong_sum), {"error 1.00e+00"});
  check_words(dropped(leaves_poison), {"1 faulty elements"});
  check_words(dropped(does_not_compile), {"this variant does not compile"});
  check_words(dropped(refuses_to_launch), {"this variant refuses to launch"});
  for (const int variant : {right, right_and_faster, right_and_fastest}) {
    CHECK(dropped(variant) == "");
  }
  const autotune::Candidate& best = tuning.candidates[tuning.best];
  CHECK(best.dropped == "");
  CHECK(sums.add().source == ConfigSource::tuning_record);

  Process later(sandbox, false);
  const Choice choice = Sums(later.runtime, nullptr, 3).add();
  CHECK(choice.source == ConfigSource::tuning_record);
  CHECK(choice.config == best.config);
  CHECK(Sums(later.runtime, nullptr, 5).add().config == best.config);
  CHECK(Sums(later.runtime).add(2).source == ConfigSource::shipped_default);
  CHECK(sandbox.warnings.empty());
}

TEST_CASE("tuner: a first use that tunes applies an operation in place exactly once") {
  Sandbox sandbox;
  Process process(sandbox, true);
  Sums sums(process.runtime);
  CHECK(sums.add().source == ConfigSource::tuning_record);
  CHECK(sums.are(1));
  CHECK(sandbox.warnings.empty());
}

TEST_CASE("tuner: nothing is tuned during a capture") {
  Sandbox sandbox;
  Process process(sandbox, true);
  Sums sums(process.runtime);
  add_kernel().prepare(process.runtime, std::vector{add_key()});
  std::ignore = process.dispatcher().device()->capture(
      [&](Stream stream) { CHECK(sums.add(1, stream).source == ConfigSource::shipped_default); });
  CHECK(process.runtime.kernels().size() == 1);
  CHECK(sums.add().source == ConfigSource::tuning_record);
}

TEST_SUITE_BEGIN("host");

TEST_CASE("tuner: a trial of other sizes than the call's tries the default for its own") {
  KernelDefinition definition = add_operation().definition();
  definition.configs_yaml = R"(
defaults:
  - when: {count: 8}
    config: {VARIANT: 6, num_warps: 1}
  - config: {VARIANT: 1, num_warps: 1}
verified: [])";
  definition.trial = [](Runtime& runtime, const Key& /*key*/, Stream stream) {
    return add_trial(runtime, add_key(1, 8), stream);
  };
  const JitKernel kernel(definition);
  Sandbox sandbox;
  Process process(sandbox, true, true);
  std::ignore = kernel.select(process.runtime, add_key(1, 64));
  const Choice choice = kernel.select(process.runtime, add_key(1, 8)).choice();
  CHECK(choice.source == ConfigSource::tuning_record);
  CHECK(choice.config == add_config(right_and_fastest));
}

TEST_CASE("tuner: the fastest of the right candidates is kept") {
  Sandbox sandbox;
  const autotune::Tuning tuning = Process(sandbox, false, true).tune();
  CHECK(tuning.candidates[tuning.best].config == add_config(right_and_fastest));
  check_words(read_file(sandbox.path() / pretended_records).value_or(""),
              {"config: {VARIANT: 6, num_warps: 1}", "microseconds: 5.00"});

  Process later(sandbox, true, true);
  Sums(later.runtime).add();
  CHECK_MESSAGE(later.runtime.kernels().size() == 1, "a shape with a record was tuned again");
}

TEST_CASE("tuner: a record serves other sizes until these are tuned, and prepare loads it") {
  Sandbox sandbox;
  Process(sandbox, false, true).tune();
  Process later(sandbox, false, true);
  add_kernel().prepare(later.runtime, std::vector{add_key(1, 16)});
  CHECK(Sums(later.runtime, nullptr, 16).add().config == add_config(right_and_fastest));
  CHECK(later.runtime.kernels().size() == 1);

  Process tuning(sandbox, true, true);
  Sums(tuning.runtime, nullptr, 16).add();
  const auto record = tuning.dispatcher().own_record(add_operation(), add_key(1, 16));
  CHECK((record && record->first_use));
}

TEST_CASE("tuner: a record does not serve sizes that have a default of their own") {
  Sandbox sandbox;
  const CatalogEntry& rope = catalog_entry("rope");
  const auto trial_of = [&](Process& process, std::int64_t tokens) {
    return rope.trial(
        process.runtime,
        {.op = "rope", .head_dim = 8, .sequences = {{tokens, tokens}}, .timed = false}, nullptr);
  };
  Process process(sandbox, false, true);
  const Key one = trial_of(process, 1)->key();
  const Chip chip = Chip::named("sm_90a");
  CHECK(rope.operation->treats_alike(one, trial_of(process, 100)->key(), chip));
  CHECK(!rope.operation->treats_alike(one, trial_of(process, 200)->key(), chip));
}

TEST_CASE("tuner: a trial of another shape leaves no record") {
  Sandbox sandbox;
  Process process(sandbox, false, true);
  const auto trial = add_trial(process.runtime, add_key(2), nullptr);
  check_error(ErrorCode::invalid_argument, {"another shape", "AMOUNT=2"},
              [&] { process.dispatcher().tune(add_operation(), add_key(1), *trial); });
  CHECK(process.dispatcher().records().size() == 0);
}

TEST_CASE("tuner: a caller's config goes before a record, and starts no tuning") {
  Sandbox sandbox;
  Process process(sandbox, true, true);
  const Config config{{{"VARIANT", right_and_faster}}};
  Sums sums(process.runtime);
  CHECK(sums.add(1, nullptr, &config).config == add_config(right_and_faster));
  CHECK(process.runtime.kernels().size() == 1);
  process.tune();
  CHECK(sums.add(1, nullptr, &config).source == ConfigSource::caller);
}

TEST_CASE("tuner: if no candidate is right, nothing is recorded") {
  struct AlwaysWrong final : Trial {
    [[nodiscard]] Key key() const override { return add_key(); }
    Accuracy check(const Config* /*config*/) override { return {std::nan(""), 1, 0}; }
    [[nodiscard]] std::size_t copies() const override { return 1; }
    void launch(const Config* /*config*/, std::size_t /*copy*/, Stream /*stream*/) override {}
  } trial;
  Sandbox sandbox;
  Process process(sandbox, false, true);
  check_error(ErrorCode::device_failed, {"no config of add works", "AMOUNT=1 count<=4"},
              [&] { process.dispatcher().tune(add_operation(), add_key(), trial); });
  CHECK(!fs::exists(sandbox.path() / pretended_records));
}

TEST_CASE("tuner: a record that no longer fits gives way to the default, with one warning") {
  for (const char* config : {"{VARIANT: 99}", "{RETIRED: 1}", "{num_warps: -1}"}) {
    Sandbox sandbox;
    sandbox.write(pretended_records,
                  fmt::format("{{version: 1, gpu: Pretend GPU, records: [{{operation: add, shape: "
                              "{{AMOUNT: 1}}, sizes: {{count: 4}}, config: {}}}]}}",
                              config));
    Process process(sandbox, false, true);
    add_kernel().prepare(process.runtime, std::vector{add_key()});
    Sums sums(process.runtime);
    CHECK(sums.add().source == ConfigSource::shipped_default);
    CHECK(sums.add().config == add_config(right));
    REQUIRE(sandbox.warnings.size() == 1);
    check_words(sandbox.warnings[0], {"Pretend-GPU.yaml", "AMOUNT=1 count<=4", "no longer fits"});
  }
}

TEST_CASE("tuner: a winner that cannot be saved still serves its process") {
  Sandbox sandbox;
  sandbox.write("cache/records", "a file, where a folder should be");
  Process process(sandbox, true, true);
  Sums sums(process.runtime);
  CHECK(sums.add().config == add_config(right_and_fastest));
  CHECK(sums.add().config == add_config(right_and_fastest));
  REQUIRE(sandbox.warnings.size() == 1);
  check_words(sandbox.warnings[0], {"cannot open", "Pretend-GPU.yaml"});
}

TEST_CASE("tuner: the interpreter gives no time and writes no record") {
  Sandbox sandbox;
  RuntimeOptions chosen = sandbox.options();
  chosen.interpret = true;
  chosen.autotune = true;
  Runtime interpreted(chosen);
  CHECK(Sums(interpreted).add().source == ConfigSource::shipped_default);
  autotune::Dispatcher& dispatcher = interpreted.state().dispatcher(nullptr);
  const auto trial = add_trial(interpreted, add_key(), nullptr);
  check_error(ErrorCode::unsupported, {"no GPU times", "NEREID_INTERPRET"},
              [&] { dispatcher.tune(add_operation(), add_key(), *trial); });
  check_error(ErrorCode::unsupported, {"no GPU times"},
              [&] { std::ignore = autotune::time_trial(*dispatcher.device(), *trial, nullptr); });
  CHECK(!fs::exists(sandbox.cache_dir() / "records"));
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
