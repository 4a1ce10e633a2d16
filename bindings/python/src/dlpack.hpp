// Tensors to and from Python, through DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid::python {

namespace nb = nanobind;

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

/// Gives views of one call's tensors, which last as long as it does.
class TensorImporter {
 public:
  /// With no stream, it is the current one of the first tensor's library.
  void choose_stream(nb::handle stream);
  /// None gives a tensor that is left out.
  [[nodiscard]] Tensor import(const char* name, nb::handle object, Access access) {
    return object.is_none() ? Tensor() : view_of(name, object, access);
  }
  /// That of the tensors so far.
  [[nodiscard]] int gpu() const {
    return device_.device_type == nb::device::cuda::value ? device_.device_id : no_gpu;
  }
  /// Throws unless the runtime can reach the tensors.
  [[nodiscard]] Place place_for(const Runtime& runtime) const;

 private:
  [[nodiscard]] Tensor view_of(const char* name, nb::handle object, Access access);
  [[nodiscard]] nb::dlpack::dltensor import_by_capsule(const char* name, nb::handle object,
                                                       Access access);
  void check_device(const char* name, nb::dlpack::device device);

  const char* first_name_ = nullptr;
  nb::dlpack::device device_;
  std::optional<Stream> stream_;
  std::vector<nb::ndarray<nb::ro>> kept_;
};

/// An object with `__dlpack__`, which keeps `owner` alive.
[[nodiscard]] nb::object export_tensor(const Tensor& tensor, int gpu, nb::handle owner);

}  // namespace nereid::python
