// What a call that bypasses torch's dispatcher owes to torch.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <exception>

namespace nereid::python {

namespace nb = nanobind;

/// Abandons a call, before it has done anything, so that it can go through torch's operators.
struct NeedsDispatcher : std::exception {};

/// Whether a mode, a transform, a tracer or forward AD would see an operator that was called now.
[[nodiscard]] bool is_torch_watching();

/// Whether tensors of this subclass of torch's leave `__torch_function__` alone.
[[nodiscard]] bool is_plain_torch_type(nb::handle type);

/// Marks tensors as written, by which autograd knows that what it has saved of them is stale.
void move_versions(const nb::tuple& tensors);

/// One call's dealings with its torch tensors.
class TorchCall {
 public:
  /// Throws `NeedsDispatcher` unless the tensor is just memory that needs no gradient, and nothing
  /// is watching.
  void require_plain(nb::handle tensor);

  void will_write(nb::handle tensor) { written_.at(written_count_++) = tensor; }
  /// Moves the version of each written tensor.
  void finish() const;

 private:
  bool has_asked_ = false;
  std::array<nb::handle, 4> written_;
  std::size_t written_count_ = 0;
};

}  // namespace nereid::python
