#include "bindings/python/src/dlpack.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "support/fail.hpp"

namespace nereid::python {
namespace {

using nb::dlpack::dltensor;
using nb::dlpack::dtype_code;

/// Version 1 of the table behind `__dlpack_c_exchange_api__`. Through it, a tensor costs tens of
/// nanoseconds, where `__dlpack__` costs microseconds.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  std::array<void*, 3> owning_conversions;
  int (*view)(void* object, dltensor* view);  // May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, Stream* stream);
};

/// What a type of tensor offers.
struct TensorType {
  nb::handle type;
  const ExchangeApi* api = nullptr;
  const PyGetSetDef* requires_grad = nullptr;  // If C code gives that attribute.
  bool is_torch = false;
};

TensorType last_type;  // A program has one type, as a rule, so the last is kept. The GIL guards it.

[[gnu::cold]] TensorType learn_type_of(nb::handle object) {
  TensorType found = {object.type().inc_ref()};
  const nb::object capsule = nb::getattr(found.type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* api = static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(capsule).data());
    if (api->major == 1 && api->view != nullptr) found.api = api;
  }
  found.is_torch = nb::cast<bool>(interop("is_torch")(object));
  const nb::object flag = nb::getattr(found.type, "requires_grad", nb::none());
  if (Py_IS_TYPE(flag.ptr(), &PyGetSetDescr_Type) != 0 &&
      PyObject_TypeCheck(object.ptr(), PyDescr_TYPE(flag.ptr())) != 0)
    found.requires_grad = reinterpret_cast<PyGetSetDescrObject*>(flag.ptr())->d_getset;
  std::exchange(last_type, found).type.dec_ref();
  return found;
}

TensorType type_of(nb::handle object) {
  return object.type().is(last_type.type) ? last_type : learn_type_of(object);
}

constexpr nb::dlpack::dtype scalar(dtype_code code, std::uint8_t bits) {
  return {static_cast<std::uint8_t>(code), bits, 1};
}

using DtypePair = std::pair<Dtype, nb::dlpack::dtype>;
constexpr std::array<DtypePair, 8> dtypes = {{{Dtype::bf16, scalar(dtype_code::Bfloat, 16)},
                                              {Dtype::f16, scalar(dtype_code::Float, 16)},
                                              {Dtype::f32, scalar(dtype_code::Float, 32)},
                                              {Dtype::i32, scalar(dtype_code::Int, 32)},
                                              {Dtype::i64, scalar(dtype_code::Int, 64)},
                                              {Dtype::e4m3, scalar(dtype_code::Float8_E4M3FN, 8)},
                                              {Dtype::i8, scalar(dtype_code::Int, 8)},
                                              {Dtype::boolean, scalar(dtype_code::Bool, 8)}}};

bool is_integer(nb::dlpack::dtype dtype) { return dtype.code == static_cast<int>(dtype_code::Int); }

std::string attribute_text(nb::handle object, const char* name) {
  return nb::str(nb::getattr(object, name, nb::str("unknown"))).c_str();
}

bool requires_grad(nb::handle object) {
  const PyGetSetDef* direct = type_of(object).requires_grad;
  if (direct == nullptr) {
    static const nb::handle name = PyUnicode_InternFromString("requires_grad");
    return nb::getattr(object, name, nb::none()).is(Py_True);
  }
  const nb::object flag = nb::steal(direct->get(object.ptr(), direct->closure));
  if (!flag) throw nb::python_error();
  return flag.is(Py_True);
}

/// DLPack cannot say that torch has yet to negate a view, as in `x.conj().imag`. Such a view skips
/// every other element, so dense rows need not ask.
void refuse_lazy_negation(const char* name, nb::handle object, const dltensor& view) {
  const int last = view.ndim - 1;
  const bool dense =
      last >= 0 && view.shape[last] > 1 && (view.strides == nullptr || view.strides[last] == 1);
  require(dense || !type_of(object).is_torch || !nb::cast<bool>(object.attr("is_neg")()),
          "{} is a view that torch has yet to negate; pass its `resolve_neg()`", name);
}

bool are_same(nb::dlpack::device one, nb::dlpack::device other) {
  return one.device_type == other.device_type && one.device_id == other.device_id;
}

std::string describe(nb::dlpack::device device) {
  return device.device_type == nb::device::cpu::value ? "the CPU"
                                                      : fmt::format("cuda:{}", device.device_id);
}

}  // namespace

nb::object interop(const char* function) {
  return nb::module_::import_("nereid._interop").attr(function);
}

bool is_torch(nb::handle tensor) { return type_of(tensor).is_torch; }

Stream stream_from(nb::handle number) {
  std::uintptr_t address = 0;
  if (!nb::try_cast(number, address))
    throw nb::type_error("stream must be a cudaStream_t as an int, such as `stream.cuda_stream`");
  return reinterpret_cast<Stream>(address);  // NOLINT(performance-no-int-to-ptr)
}

void TensorImporter::choose_stream(nb::handle stream) {
  if (!stream.is_none()) stream_ = stream_from(stream);
}

Tensor TensorImporter::view_of(const char* name, nb::handle object, Access access) {
  dltensor view;
  const ExchangeApi* api = type_of(object).api;
  if (api == nullptr) {
    view = import_by_capsule(name, object, access);
  } else if (api->view(object.ptr(), &view) != 0) {
    throw nb::python_error();
  }
  if (access != Access::fresh && !is_integer(view.dtype)) {
    if (requires_grad(object)) interop("refuse_gradient")(name);
    refuse_lazy_negation(name, object, view);
  }
  if (first_name_ == nullptr || !are_same(view.device, device_)) check_device(name, view.device);
  if (!stream_ && api != nullptr && view.device.device_type != nb::device::cpu::value &&
      api->current_stream(view.device.device_type, view.device.device_id, &stream_.emplace()) != 0)
    throw nb::python_error();

  const auto* known = std::ranges::find(dtypes, view.dtype, &DtypePair::second);
  if (known == dtypes.end()) {
    fail(ErrorCode::unsupported, "{} is {}, which no kernel takes", name,
         attribute_text(object, "dtype"));
  }
  require(view.ndim <= Tensor::max_rank, "{} has {} axes, which is too many", name, view.ndim);
  const void* data = static_cast<const std::byte*>(view.data) + view.byte_offset;
  if (view.ndim == 0) return {data, known->first, {1}};
  return {data, known->first, std::span(view.shape, view.ndim),
          std::span(view.strides, view.strides == nullptr ? 0 : view.ndim)};
}

dltensor TensorImporter::import_by_capsule(const char* name, nb::handle object, Access access) {
  const nb::object chosen =
      stream_ ? nb::cast(reinterpret_cast<std::uintptr_t>(*stream_)) : nb::none();
  const nb::object exported = interop("export")(name, object, chosen);
  stream_ = stream_from(exported[1]);
  if (access != Access::read) {
    nb::ndarray<> writable;
    require(nb::try_cast(exported[0], writable, false), "{} is written, but is read-only", name);
    kept_.emplace_back(writable);
  } else {
    kept_.push_back(nb::cast<nb::ndarray<nb::ro>>(exported[0], false));
  }
  const auto& array = kept_.back();
  return {.data = const_cast<void*>(array.data()),
          .device = {array.device_type(), array.device_id()},
          .ndim = static_cast<std::int32_t>(array.ndim()),
          .dtype = array.dtype(),
          .shape = const_cast<std::int64_t*>(array.shape_ptr()),
          .strides = const_cast<std::int64_t*>(array.stride_ptr())};
}

void TensorImporter::check_device(const char* name, nb::dlpack::device device) {
  // torch says this of pinned memory, which the interpreter reads like any other.
  if (device.device_type == nb::device::cuda_host::value) device = {nb::device::cpu::value, 0};
  if (device.device_type == nb::device::cuda_managed::value)
    device.device_type = nb::device::cuda::value;
  require_supported(
      device.device_type == nb::device::cpu::value || device.device_type == nb::device::cuda::value,
      "{} is on neither an NVIDIA GPU nor the CPU", name);
  if (first_name_ == nullptr) {
    first_name_ = name;
    device_ = device;
  } else if (!are_same(device, device_)) {
    fail(ErrorCode::invalid_argument, "{} is on {}, but {} is on {}", name, describe(device),
         first_name_, describe(device_));
  }
}

Place TensorImporter::place_for(const Runtime& runtime) const {
  if (first_name_ == nullptr) return {};
  const bool on_cpu = device_.device_type == nb::device::cpu::value;
  if (runtime.options().interpret) {
    require(on_cpu, "{} is on a GPU, but the interpreter is on, and takes CPU tensors",
            first_name_);
    return {};
  }
  require(!on_cpu,
          "{} is on the CPU. Move it to a GPU, or set NEREID_INTERPRET=1 to run the kernels on the "
          "CPU",
          first_name_);
  return {device_.device_id, stream_.value_or(nullptr)};
}

nb::object export_tensor(const Tensor& tensor, int gpu, nb::handle owner) {
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::array_api>(
             tensor.data(), shape.size(), shape.data(), owner, tensor.strides().data(),
             std::ranges::find(dtypes, tensor.dtype(), &DtypePair::first)->second,
             gpu == no_gpu ? nb::device::cpu::value : nb::device::cuda::value, std::max(gpu, 0))
      .cast();
}

}  // namespace nereid::python
