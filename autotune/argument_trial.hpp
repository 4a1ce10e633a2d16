#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "autotune/trial.hpp"
#include "jit/device.hpp"

namespace nereid::autotune {

/// A trial on a caller's own arguments, for a kernel whose inputs Nereid cannot make up. Each run
/// ends by undoing itself, so the tensors are in order however the tuning ends.
class ArgumentTrial final : public Trial {
 public:
  using Launch = std::function<void(const Config*, Stream)>;
  using Extents = std::vector<std::span<std::byte>>;

  ArgumentTrial(const Key& key, jit::Device& device, Stream stream, Launch launch, Extents zeroed,
                const Extents& restored);

  [[nodiscard]] Key key() const override { return key_; }
  /// There is no reference, so a config passes if it runs.
  [[nodiscard]] Accuracy check(const Config* config) override;
  /// They are all the same tensors. Several launches hide the cost of starting a graph.
  [[nodiscard]] std::size_t copies() const override { return 8; }
  void launch(const Config* config, std::size_t copy, Stream stream) override;

 private:
  struct Saved {
    std::span<std::byte> extent;
    std::shared_ptr<void> values;
  };

  void zero(Stream stream);

  Key key_;
  jit::Device& device_;
  Stream stream_;
  Launch launch_;
  Extents zeroed_;
  std::vector<Saved> saved_;
};

}  // namespace nereid::autotune
