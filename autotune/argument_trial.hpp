#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jit/device.hpp"
#include "nereid/trial.hpp"
#include "support/log.hpp"

namespace nereid::autotune {

/// An argument that a kernel writes.
struct WrittenTensor {
  /// What it holds when a run starts. Poison is only for runs that are checked.
  enum class Start : std::uint8_t { poison, zeros, callers_values };

  std::string name;
  Tensor tensor;
  Start start;
  bool is_compared;
};

/// A trial on a caller's own arguments, for a kernel whose inputs Nereid cannot make up. Each run
/// ends by undoing itself, so the tensors are in order however the tuning ends.
class ArgumentTrial final : public Trial {
 public:
  using Launch = std::function<void(const Config*, Stream)>;

  ArgumentTrial(const Key& key, jit::Device& device, Log& log, Stream stream, Launch launch,
                const std::vector<WrittenTensor>& written, std::optional<double> tolerance);

  [[nodiscard]] Key key() const override { return key_; }
  /// The first config that runs is the reference. One that disagrees with it is thrown.
  [[nodiscard]] Accuracy check(const Config* config) override;
  void launch(const Config* config, std::size_t copy, Stream stream) override;

 private:
  using Bytes = std::vector<std::byte>;
  struct Saved : WrittenTensor {
    std::shared_ptr<void> values;
  };
  struct Result {
    Config config;
    std::vector<Bytes> tensors;  ///< Empty for those that are not compared.
  };

  [[nodiscard]] Result result_of(const Config& config);
  void compare(const Result& wanted, const Result& got) const;
  void undo(const Saved& saved, Stream stream);

  Key key_;
  jit::Device& device_;
  Log& log_;
  Stream stream_;
  Launch launch_;
  std::optional<double> tolerance_;
  std::vector<Saved> saved_;
  std::optional<Result> reference_;
};

}  // namespace nereid::autotune
