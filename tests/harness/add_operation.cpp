#include "tests/harness/add_operation.hpp"

#include <algorithm>
#include <cmath>

#include "support/fail.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

constexpr const char* configs = R"(
defaults:
  - config: {VARIANT: 1, num_warps: 1}
search:
  VARIANT: [1, 2, 3, 4, 5, 6, 7, 8]
)";

void specialise(Specialisation& spec, const Meta& meta) {
  require(meta["VARIANT"] <= right_and_faster, "there is no such variant");
  spec.path = "tests/kernels/add.cuh";
}

class AddTrial final : public Trial {
 public:
  AddTrial(Runtime& runtime, const Key& key, Stream stream)
      : key_(key), stream_(stream), sums_(runtime, stream, key.number("count")) {}

  [[nodiscard]] Key key() const override { return key_; }
  [[nodiscard]] std::size_t copies() const override { return 2; }

  void launch(const Config* config, std::size_t /*copy*/, Stream stream) override {
    sums_.add(key_.constant("AMOUNT"), stream, config);
  }

  Accuracy check(const Config* config) override {
    sums_.values.write(std::vector<double>(key_.number("count"), 0));
    sums_.before.write(std::vector<double>(key_.number("count"), std::nan("")));
    launch(config, 0, stream_);
    const std::vector<double> before = sums_.before.read();
    return {.error = std::abs(sums_.values.read()[0] - key_.constant("AMOUNT")),
            .faults = before.size() - std::ranges::count(before, 0)};
  }

 private:
  Key key_;
  Stream stream_;
  Sums sums_;
};

}  // namespace

std::unique_ptr<Trial> add_trial(Runtime& runtime, const Key& key, Stream stream) {
  return std::make_unique<AddTrial>(runtime, key, stream);
}

const JitKernel& add_kernel() {
  const auto header = [](const char* path) {
    return Headers::value_type(path, test_files().at(path));
  };
  static const JitKernel kernel(
      {.name = "nereid_add",
       .headers = {header("tests/kernels/add.cuh"), header("tests/kernels/add.h")},
       .parameters = {{"params", struct_type<AddParams>()}},
       .heuristics = specialise,
       .configs_yaml = configs,
       .record_name = "add",
       .trial = add_trial});
  return kernel;
}

Key add_key(int amount, std::int64_t count) { return {{{"AMOUNT", amount}}, {{"count", count}}}; }

Sums::Sums(Runtime& runtime, Stream stream, std::int64_t count)
    : values(runtime, Dtype::f32, {count}, stream),
      before(runtime, Dtype::f32, {count}, stream),
      runtime_(runtime) {}

Choice Sums::add(int amount, Stream stream, const Config* config) {
  const std::int64_t count = values.view().elements();
  const Selection& selection =
      add_kernel().select(runtime_, add_key(amount, count), config, stream);
  require_supported(selection.config()["VARIANT"] != refuses_to_launch,
                    "this variant refuses to launch");
  const AddParams params{static_cast<float*>(values.view().data()),
                         static_cast<float*>(before.view().data())};
  selection.launch({count}, {by_value(params)}, stream);
  return selection.choice();
}

bool Sums::are(double sum) const {
  return values.read() == std::vector<double>(values.view().elements(), sum);
}

}  // namespace nereid::test
