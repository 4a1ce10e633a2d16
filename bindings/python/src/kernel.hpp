// What `JitKernel` and `TritonKernel` have in common.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "autotune/call.hpp"
#include "bindings/python/src/kernel_arguments.hpp"

namespace nereid::python {

enum class Action : std::uint8_t { launch, warm_up, tune };

/// `kernel[grid]`, and what to do with the call.
struct Request {
  Action action;
  nb::handle grid;
  Given given;
};

/// Python calls it as it calls a kernel of Triton's.
class Kernel {
 public:
  explicit Kernel(nb::handle runtime) : runtime_(nb::borrow(runtime)) {}
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual nb::object serve(const Request& request) = 0;

 protected:
  [[nodiscard]] Runtime& runtime();

 private:
  nb::object runtime_;
  Runtime* native_runtime_ = nullptr;
};

/// A `JitKernel` that was made from a `Definition` of _kernel.py.
class DefinedKernel {
 public:
  explicit DefinedKernel(nb::handle definition);

  [[nodiscard]] const autotune::Operation& operation() const { return kernel_.operation(); }

  /// The call lacks its arguments and its grid. `names` are those of the arguments' slots.
  nb::object perform(const Request& request, autotune::Call call, KernelArguments& arguments,
                     const ParameterNames& names, Runtime& runtime);

 private:
  /// What a grid's function is shown.
  [[nodiscard]] nb::dict meta_of(const Selection& selection, const ParameterNames::Slots& slots,
                                 const ParameterNames& names);

  JitKernel kernel_;
  nb::object settings_of_;
  std::unordered_map<const Selection*, nb::object> constants_;  // The GIL guards it.
};

}  // namespace nereid::python
