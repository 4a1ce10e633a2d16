#include "bindings/python/src/dlpack.hpp"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "support/fail.hpp"

namespace nereid::python {
namespace {

constexpr const char* versioned_capsule = "dltensor_versioned";

/// What a type of tensor offers.
struct TensorType {
  nb::handle type;
  /// Through it, a tensor costs tens of nanoseconds, where `__dlpack__` costs microseconds.
  const DLPackExchangeAPI* api = nullptr;
  bool is_torch = false;
  bool is_plain_torch = false;
};

[[gnu::cold]] TensorType learn_type_of(nb::handle object) {
  TensorType found = {object.type()};
  const nb::object capsule = nb::getattr(found.type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* api =
        static_cast<const DLPackExchangeAPI*>(nb::borrow<nb::capsule>(capsule).data());
    if (api->header.version.major == DLPACK_MAJOR_VERSION &&
        api->dltensor_from_py_object_no_sync != nullptr)
      found.api = api;
  }
  found.is_torch = nb::cast<bool>(interop("is_torch")(object));
  found.is_plain_torch = found.is_torch && is_plain_torch_type(found.type);
  return found;
}

/// A program has few types, such as tensors and parameters. The GIL guards those that are kept.
TensorType type_of(nb::handle object) {
  static std::array<TensorType, 4> recent;
  for (const TensorType& known : recent) {
    if (known.type.is(object.type())) return known;
  }
  const TensorType found = learn_type_of(object);
  found.type.inc_ref();
  const nb::object oldest = nb::steal(recent.back().type);
  std::ranges::rotate(recent, recent.end() - 1);
  return recent.front() = found;
}

struct DtypeName {
  Dtype ours;
  DLDataTypeCode code;
};
constexpr std::array<DtypeName, 8> dtypes = {{{Dtype::bf16, kDLBfloat},
                                              {Dtype::f16, kDLFloat},
                                              {Dtype::f32, kDLFloat},
                                              {Dtype::i32, kDLInt},
                                              {Dtype::i64, kDLInt},
                                              {Dtype::e4m3, kDLFloat8_e4m3fn},
                                              {Dtype::i8, kDLInt},
                                              {Dtype::boolean, kDLBool}}};

std::optional<Dtype> find_dtype(DLDataType given) {
  for (const auto [ours, code] : dtypes) {
    if (given.code == code && given.bits == 8 * size_of(ours) && given.lanes == 1) return ours;
  }
  return std::nullopt;
}

Dtype dtype_of(const char* name, nb::handle object, DLDataType given) {
  if (const std::optional<Dtype> ours = find_dtype(given)) return *ours;
  fail(ErrorCode::unsupported, "{} is {}, which no kernel takes", name,
       nb::str(nb::getattr(object, "dtype", nb::str("of a dtype"))).c_str());
}

const std::byte* data_of(const DLTensor& view) {
  return static_cast<const std::byte*>(view.data) + view.byte_offset;
}

[[gnu::always_inline]] inline Tensor tensor_of(const DLTensor& view, Dtype dtype) {
  if (view.ndim == 0) return {data_of(view), dtype, {1}};
  return {data_of(view), dtype, std::span(view.shape, view.ndim),
          std::span(view.strides, view.strides == nullptr ? 0 : view.ndim)};
}

/// All the memory that it spans, as one axis.
Tensor flattened(const char* name, const DLTensor& view, Dtype dtype) {
  std::int64_t elements = 1;
  for (int axis = 0; axis < view.ndim; ++axis) {
    if (view.shape[axis] == 0) return {data_of(view), dtype, {0}};
    const std::int64_t stride = view.strides != nullptr ? view.strides[axis] : elements;
    require(stride >= 0, "{} has {} axes, so it cannot have a negative stride", name, view.ndim);
    elements += (view.shape[axis] - 1) * stride;
  }
  return {data_of(view), dtype, {elements}};
}

/// torch adds a view's offset to the null pointer of a storage that has been freed, as FSDP's are.
bool has_memory(nb::handle object, const TensorType& type, const DLTensor& view) {
  constexpr std::uintptr_t beyond_any_offset = std::uintptr_t{1} << 40;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  if (address >= beyond_any_offset) return true;
  if (address == 0 || !type.is_torch) return address != 0;
  static const nb::handle offset = PyUnicode_InternFromString("storage_offset");
  return address + view.byte_offset !=
         nb::cast<std::uintptr_t>(object.attr(offset)()) * (view.dtype.bits / 8);
}

bool are_same(DLDevice one, DLDevice other) {
  return one.device_type == other.device_type && one.device_id == other.device_id;
}

std::string describe(DLDevice device) {
  return device.device_type == kDLCPU ? "the CPU" : fmt::format("cuda:{}", device.device_id);
}

nb::object capsule_from_table(const DLPackExchangeAPI& api, nb::handle object) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0)
    throw nb::python_error();
  return nb::capsule(managed, versioned_capsule, [](void* pointer) noexcept {
    auto* self = static_cast<DLManagedTensorVersioned*>(pointer);
    if (self->deleter != nullptr) self->deleter(self);
  });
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
  is_stream_given_ = !stream.is_none();
  if (is_stream_given_) stream_ = stream_from(stream);
}

void TensorImporter::ask_torch(nb::handle object) {
  const TensorType type = type_of(object);
  if (!type.is_torch || caller_ == Caller::dispatcher) return;
  if (!type.is_plain_torch) throw NeedsDispatcher();
  torch_.require_plain(object);
}

[[gnu::always_inline]] inline DLTensor TensorImporter::dlpack_view_of(const char* name,
                                                                      nb::handle object,
                                                                      Access access) {
  if (access != Access::fresh) ask_torch(object);
  const TensorType type = type_of(object);
  DLTensor view;
  if (access == Access::write && !type.is_torch) {
    view = writable_view(name, object);
  } else if (type.api == nullptr) {
    view = export_once(name, object).dl_tensor;
  } else if (type.api->dltensor_from_py_object_no_sync(object.ptr(), &view) != 0) {
    throw nb::python_error();
  }
  if (access == Access::write && type.is_torch) torch_.will_write(object);

  if (first_name_ == nullptr || !are_same(view.device, device_)) check_device(name, view.device);
  if (!stream_ && type.api != nullptr && view.device.device_type != kDLCPU) {
    void* current = nullptr;
    if (type.api->current_work_stream(view.device.device_type, view.device.device_id, &current) !=
        0)
      throw nb::python_error();
    stream_ = static_cast<Stream>(current);
  }

  const std::span shape(view.shape, view.ndim);
  require(access == Access::fresh || has_memory(object, type, view) ||
              std::ranges::find(shape, 0) != shape.end(),
          "{} has no memory: its data pointer is null", name);
  return view;
}

Tensor TensorImporter::view_of(const char* name, nb::handle object, Access access) {
  const DLTensor view = dlpack_view_of(name, object, access);
  const Dtype dtype = dtype_of(name, object, view.dtype);
  require(view.ndim <= Tensor::max_rank, "{} has {} axes, which is too many", name, view.ndim);
  return tensor_of(view, dtype);
}

AnyTensor TensorImporter::import_any(const char* name, nb::handle object, Access access) {
  const DLTensor view = dlpack_view_of(name, object, access);
  DLDataType like = view.dtype;
  if (like.code == kDLUInt) like.code = kDLInt;
  const bool has_stand_in = !find_dtype(like);
  if (has_stand_in) like.code = like.bits == 16 ? kDLFloat : kDLInt;
  const Dtype dtype = dtype_of(name, object, like);
  return {view.ndim <= Tensor::max_rank ? tensor_of(view, dtype) : flattened(name, view, dtype),
          view.dtype, has_stand_in};
}

void TensorImporter::follow_stream_of(nb::handle object) {
  const nb::object own = interop("stream_of")(object);
  if (!stream_) stream_ = own.is_none() ? nullptr : stream_from(own);
  has_unknown_stream_ |= own.is_none() || stream_ != stream_from(own);
}

/// A capsule that nobody has renamed frees its tensor when it goes, so keeping it is enough.
DLManagedTensorVersioned TensorImporter::export_once(const char* name, nb::handle object) {
  if (const DLPackExchangeAPI* api = type_of(object).api; api != nullptr) {
    capsules_.push_back(capsule_from_table(*api, object));
  } else {
    if (!is_stream_given_) follow_stream_of(object);
    const auto stream = reinterpret_cast<std::uintptr_t>(stream_.value_or(nullptr));
    capsules_.push_back(interop("export")(name, object, stream));
  }
  PyObject* capsule = capsules_.back().ptr();
  if (PyCapsule_IsValid(capsule, "dltensor") != 0) {
    const auto* old = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
    return {
        .version = {}, .manager_ctx = {}, .deleter = {}, .flags = 0, .dl_tensor = old->dl_tensor};
  }
  require(PyCapsule_IsValid(capsule, versioned_capsule) != 0,
          "the __dlpack__ of {} gave no DLPack capsule", name);
  const auto* managed =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, versioned_capsule));
  require_supported(managed->version.major == DLPACK_MAJOR_VERSION,
                    "{} is a tensor of DLPack {}, not {}", name, managed->version.major,
                    DLPACK_MAJOR_VERSION);
  return *managed;
}

/// Not every producer flags its copies, but two copies that are both alive cannot share an address.
DLTensor TensorImporter::writable_view(const char* name, nb::handle object) {
  const DLManagedTensorVersioned first = export_once(name, object);
  require((first.flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0, "{} is written, but is read-only",
          name);
  const std::span shape(first.dl_tensor.shape, first.dl_tensor.ndim);
  require(std::ranges::find(shape, 0) != shape.end() ||
              ((first.flags & DLPACK_FLAG_BITMASK_IS_COPIED) == 0 &&
               data_of(export_once(name, object).dl_tensor) == data_of(first.dl_tensor)),
          "{} is written, but its __dlpack__ exports a copy", name);
  return first.dl_tensor;
}

void TensorImporter::check_device(const char* name, DLDevice device) {
  // torch says this of pinned memory, which the interpreter reads like any other.
  if (device.device_type == kDLCUDAHost) device = {kDLCPU, 0};
  if (device.device_type == kDLCUDAManaged) device.device_type = kDLCUDA;
  require_supported(device.device_type == kDLCPU || device.device_type == kDLCUDA,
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
  const bool on_cpu = device_.device_type == kDLCPU;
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
  const nb::dlpack::dtype dtype = {
      static_cast<std::uint8_t>(std::ranges::find(dtypes, tensor.dtype(), &DtypeName::ours)->code),
      static_cast<std::uint8_t>(8 * size_of(tensor.dtype())), 1};
  return nb::ndarray<nb::array_api>(tensor.data(), shape.size(), shape.data(), owner,
                                    tensor.strides().data(), dtype,
                                    gpu == no_gpu ? kDLCPU : kDLCUDA, std::max(gpu, 0))
      .cast();
}

}  // namespace nereid::python
