// CUDA C++ kernels that are specialised, cached and tuned: Nereid's, and your own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "nereid/chip.hpp"
#include "nereid/selection.hpp"
#include "nereid/trial.hpp"

namespace nereid {

namespace autotune {
class Operation;
}

[[nodiscard]] constexpr std::int64_t cdiv(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

/// A config and a call, by name. An unknown name is an error.
///
/// Only the grid is computed for each call. Whatever decides the kernel is computed for each key,
/// so it sees only the key's sizes, rounded up to powers of two.
class NEREID_API Meta {
 public:
  /// A constant, a size or an integer argument.
  [[nodiscard]] virtual std::int64_t operator[](std::string_view name) const = 0;
  [[nodiscard]] virtual Dtype dtype(std::string_view name) const = 0;
  [[nodiscard]] virtual const Tensor& tensor(std::string_view name) const = 0;

  const Key& key;
  const Config& config;
  const Chip& chip;

 protected:
  Meta(const Key& key, const Config& config, const Chip& chip)
      : key(key), config(config), chip(chip) {}
  ~Meta() = default;
};

/// What is compiled for a key and a config, as `heuristics` finds it and may change it.
struct Specialisation {
  Constants constants;                ///< The key's and the config's.
  int threads = 0;                    ///< Of a block: 32 times `num_warps`.
  std::size_t shared_bytes = 0;       ///< Of dynamic shared memory.
  int blocks_per_multiprocessor = 1;  ///< That a persistent grid should have.
  /// A header to compile in place of the source. Nothing is added to it, so it includes what it
  /// uses and begins its kernel with `NEREID_KERNEL`, and its parameters are not checked.
  std::string path{};
  std::vector<std::string> preludes{};  ///< Headers to compile first, such as those of the key.
};

/// A candidate for the default config.
struct Estimate {
  Config config;
  /// In any unit, or infinite where it must not run. With none, the config only completes those
  /// that callers give in part.
  std::function<float(const Key::ExactSizes&)> time{};
};

/// How many blocks of a config a multiprocessor holds, or 0 if it is refused.
using Occupancy = std::function<int(const Config&)>;

struct KernelDefinition {
  std::string name;  ///< Of an `extern "C" __global__` function in the source.
  std::string source{};
  Headers headers{};
  /// The function's, in order. They are checked against it when it is compiled.
  std::vector<KernelParameter> parameters{};
  std::function<Grid(const Meta&)> grid{};  ///< For calls that give none.
  /// Derives what follows from the key, the config and the chip. An `Error` refuses the config.
  std::function<void(Specialisation&, const Meta&)> heuristics{};
  /// The kernel may start before the one ahead of it has ended. It calls
  /// `nereid::hw::wait_for_prior_grid` before it touches global memory.
  bool launch_pdl = false;
  bool uses_counter = false;  ///< `prepare` then allocates for `Selection::counter` too.

  /// The search space. The first that is kept and fits is the default. num_warps is 4 unless set.
  std::vector<Config> configs{};
  std::string configs_yaml{};  ///< In place of `configs`: defaults by rule, and a search space.
  std::vector<Literal> key{};  ///< The integer parameters that are the sizes of a call's key.
  std::function<bool(const Meta&)> prune{};  ///< True drops a config before it is compiled.
  /// In place of defaults by rule: gives a few configs that fit, of which a call takes the
  /// quickest. It runs once for each chip and set of constants.
  std::function<std::vector<Estimate>(const Key&, const Chip&, const Occupancy&)> perf_model{};
  /// Records are kept under this name, and outlive edits to the source. Messages use it too.
  std::string record_name{};
  /// Constants that do not bear on the best config. Keys that differ only in these share a record,
  /// so the kernel must also work with none of them.
  std::vector<Literal> unrecorded{};

  /// Makes a call to tune on. Without it, tuning runs many times on the caller's tensors.
  MakeTrial trial{};
  std::vector<std::string> reset_to_zero{};  ///< These are zeroed around each such run.
  std::vector<std::string> restore_value{};  ///< These get their values back after each.
  /// A config is dropped if it writes other values to these than the default does. If there are
  /// none, the tensors of the two lists above are compared.
  std::vector<std::string> outputs{};
  std::optional<double> tolerance{};  ///< Relative, for outputs of floats. Each dtype has its own.

  /// In place of compiling: the folder that Triton made for a config and a call's constants. It may
  /// be asked from any thread. `source` then only tells records apart, and may be left out.
  std::function<std::string(const Config&, const Constants&)> triton_folder{};
};

/// A `triton_folder` for folders that were compiled ahead of time, one for each of `configs`.
[[nodiscard]] NEREID_API std::function<std::string(const Config&, const Constants&)>
folder_by_config(std::vector<Config> configs, std::vector<std::string> folders);

/// Its key is its constants, with the arguments that the definition's `key` names as sizes.
struct KernelCall {
  std::initializer_list<KernelArgument> arguments{};
  std::initializer_list<KernelConstant> constants{};
  const Config* config = nullptr;
  std::optional<Grid> grid{};          ///< One that is the same for all configs.
  AllocateScratch allocate_scratch{};  ///< For a kernel of Triton's that needs it.
};

/// Make one, and keep it. Threads and runtimes may share it, and copies are the same kernel.
class NEREID_API JitKernel {
 public:
  /// Checks the definition, and compiles nothing.
  explicit JitKernel(KernelDefinition definition);

  /// The kernel for `config` if there is one, else for this GPU's record, else for the default.
  [[nodiscard]] const Selection& select(Runtime& runtime, const Key& key,
                                        const Config* config = nullptr,
                                        Stream stream = nullptr) const;
  /// Checks and times every config on the definition's trial, and records the best.
  Choice tune(Runtime& runtime, const Key& key, Stream stream = nullptr) const;
  /// Loads what `select` would choose for each key.
  void prepare(Runtime& runtime, std::span<const Key> keys, Stream stream = nullptr) const;
  /// Compiles every config that the keys keep into the cache, as for "sm_90a". It needs no GPU.
  void compile(Runtime& runtime, std::span<const Key> keys, const std::string& arch) const;

  /// Selects for the call's key, and launches.
  void launch(Runtime& runtime, const KernelCall& call, Stream stream = nullptr) const;
  [[nodiscard]] Choice choice_for(Runtime& runtime, const KernelCall& call,
                                  Stream stream = nullptr) const;
  Choice tune(Runtime& runtime, const KernelCall& call, Stream stream = nullptr) const;
  /// These two cover the call's key and all with smaller sizes. Its pointers may be null.
  void prepare(Runtime& runtime, const KernelCall& largest, Stream stream = nullptr) const;
  void compile(Runtime& runtime, const KernelCall& largest, const std::string& arch) const;

  /// For the `nereid` command.
  [[nodiscard]] const autotune::Operation& operation() const { return *operation_; }

 private:
  std::shared_ptr<const autotune::Operation> operation_;
};

}  // namespace nereid
