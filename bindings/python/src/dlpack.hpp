// Tensors to and from Python, through DLPack.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "bindings/python/src/torch_call.hpp"
#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid::python {

/// The ordinal of no GPU.
constexpr int no_gpu = -1;

/// Where a call runs. The null stream is the default one of `gpu`, not of the current device.
struct Place {
  int gpu = no_gpu;
  Stream stream = nullptr;
};

/// A function of _interop.py.
[[nodiscard]] nb::object interop(const char* function);

[[nodiscard]] bool is_torch(nb::handle tensor);

/// Takes a `cudaStream_t` as an int.
[[nodiscard]] Stream stream_from(nb::handle number);

enum class Access : std::uint8_t {
  read,
  write,
  fresh,  ///< Written, and just allocated, so that nothing about it needs asking.
};

/// Whether torch may yet have a say in a call.
enum class Caller : std::uint8_t { user, dispatcher };

/// A tensor for a user's kernel, which may take any dtype and any number of axes.
struct AnyTensor {
  /// Unsigned integers are seen as signed, and too many axes as one. Where Nereid has no dtype for
  /// the elements, it has one of their size.
  Tensor view;
  DLDataType dtype;
  bool has_stand_in_dtype;
};

/// Gives views of one call's tensors, which last as long as it does.
class TensorImporter {
 public:
  explicit TensorImporter(Caller caller) : caller_(caller) {}

  /// With no stream, it is the current one of the first tensor's library.
  void choose_stream(nb::handle stream);
  /// None gives a tensor that is left out.
  [[nodiscard]] Tensor import(const char* name, nb::handle object, Access access) {
    return object.is_none() ? Tensor() : view_of(name, object, access);
  }
  [[nodiscard]] AnyTensor import_any(const char* name, nb::handle object, Access access);
  /// Throws `NeedsDispatcher` if this is a tensor about which torch has something to say.
  void ask_torch(nb::handle object);
  [[nodiscard]] bool has_tensors() const { return first_name_ != nullptr; }
  /// That of the tensors so far.
  [[nodiscard]] int gpu() const {
    return device_.device_type == kDLCUDA ? device_.device_id : no_gpu;
  }
  /// Throws unless the runtime can reach the tensors.
  [[nodiscard]] Place place_for(const Runtime& runtime) const;
  /// Whether a tensor's library has a stream that may differ from the call's, and so not wait for
  /// it.
  [[nodiscard]] bool has_unknown_stream() const { return has_unknown_stream_; }
  /// Tells the tensors' library of the writes, once they are queued.
  void finish() const { torch_.finish(); }

 private:
  [[nodiscard]] Tensor view_of(const char* name, nb::handle object, Access access);
  [[nodiscard]] DLTensor dlpack_view_of(const char* name, nb::handle object, Access access);
  void follow_stream_of(nb::handle object);
  [[nodiscard]] DLManagedTensorVersioned export_once(const char* name, nb::handle object);
  [[nodiscard]] DLTensor writable_view(const char* name, nb::handle object);
  void check_device(const char* name, DLDevice device);

  Caller caller_;
  TorchCall torch_;
  const char* first_name_ = nullptr;
  DLDevice device_ = {kDLCPU, 0};
  std::optional<Stream> stream_;
  bool is_stream_given_ = false;
  bool has_unknown_stream_ = false;
  std::vector<nb::object> capsules_;
};

/// An object with `__dlpack__`, which keeps `owner` alive.
[[nodiscard]] nb::object export_tensor(const Tensor& tensor, int gpu, nb::handle owner);

}  // namespace nereid::python
