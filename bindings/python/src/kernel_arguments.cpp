#include "bindings/python/src/kernel_arguments.hpp"

#include <algorithm>

#include "jit/signature.hpp"
#include "support/fail.hpp"

namespace nereid::python {
namespace {

using Kind = KernelValue::Kind;

KernelValue read_integer(const char* name, nb::handle object) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0)
    return {object, nb::isinstance<nb::bool_>(object) ? Kind::boolean : Kind::integer, value};
  std::uint64_t wide = 0;
  if (!nb::try_cast(object, wide))
    fail(ErrorCode::invalid_argument, "{} does not fit in 64 bits", name);
  return {object, Kind::unsigned_integer, wide};
}

/// As Triton's IR has it, for the elements that have no `Dtype`.
std::string element_name(DLDataType dtype) {
  if (dtype.code == kDLFloat8_e5m2) return "f8E5M2";
  if (dtype.code == kDLFloat) return fmt::format("f{}", dtype.bits);
  if (dtype.code == kDLInt || dtype.code == kDLUInt) return fmt::format("i{}", dtype.bits);
  return "of another dtype";
}

/// The library would only see the stand-in.
void check_element(DLDataType dtype, const KernelParameter& parameter) {
  const std::string element = element_name(dtype);
  require(parameter.type == "*" || parameter.type == '*' + element ||
              jit::descriptor_element(parameter.type) == element,
          "{} is a {}, but its tensor is {}", parameter.name, parameter.type, element);
}

/// A sequence of ints, with one for each axis of a tensor.
class Axes {
 public:
  Axes(const char* name, nb::handle sequence) {
    for (const nb::handle item : sequence) {
      require(count_ < values_.size(), "{} has more than {} axes", name, values_.size());
      values_[count_++] = convert<std::int64_t>(name, item);
    }
  }
  [[nodiscard]] std::span<const std::int64_t> all() const { return {values_.data(), count_}; }

 private:
  std::array<std::int64_t, Tensor::max_rank> values_{};
  std::size_t count_ = 0;
};

void check_block_shape(nb::handle descriptor, const KernelParameter& parameter) {
  const Axes block(parameter.name.c_str(), block_shape_of(descriptor));
  fmt::memory_buffer ending;
  fmt::format_to(std::back_inserter(ending), "[{}]>", fmt::join(block.all(), ","));
  require(parameter.type.ends_with(std::string_view(ending.data(), ending.size())),
          "{} is a {}, but is given a descriptor with blocks of {}", parameter.name, parameter.type,
          block.all());
}

}  // namespace

nb::object block_shape_of(nb::handle descriptor) {
  static const nb::handle name = interned("block_shape");
  return nb::getattr(descriptor, name, nb::none());
}

ParameterNames::ParameterNames(std::string kernel, std::vector<std::string> names)
    : kernel_(std::move(kernel)), names_(std::move(names)) {
  for (const std::string& name : names_) objects_.push_back(nb::steal(interned(name.c_str())));
}

std::size_t ParameterNames::find(nb::handle name) const {
  // Equal interned strings are the same object, and a call's keywords are mostly interned.
  const bool is_interned = PyUnicode_CHECK_INTERNED(name.ptr()) != 0;
  return std::ranges::find_if(objects_,
                              [&](nb::handle known) {
                                return known.is(name) || (!is_interned && known.equal(name));
                              }) -
         objects_.begin();
}

void ParameterNames::fail_on_parameter(std::size_t index, std::string_view complaint) const {
  throw nb::type_error(fmt::format("{} {} {}", kernel_, complaint, names_[index]).c_str());
}

void ParameterNames::fail_on_count(std::size_t given) const {
  throw nb::type_error(fmt::format("{}({}) takes {} arguments, not {}", kernel_,
                                   fmt::join(names_, ", "), size(), given)
                           .c_str());
}

KernelValue KernelArguments::read(const char* name, nb::handle object, bool is_written) {
  static const nb::handle dlpack = interned("__dlpack__");
  if (nb::isinstance<nb::int_>(object)) return read_integer(name, object);
  if (PyFloat_CheckExact(object.ptr()) == 0 && nb::hasattr(object.type(), dlpack)) {
    const auto [view, dtype, has_stand_in] = import(name, object, is_written);
    return {object, Kind::tensor, view, dtype, has_stand_in};
  }
  if (nb::isinstance<nb::float_>(object))
    return {object, Kind::number, PyFloat_AS_DOUBLE(object.ptr())};
  if (object.is_none()) return {object, Kind::none, static_cast<const void*>(nullptr)};
  if (!block_shape_of(object).is_none()) return read_descriptor(name, object);
  return {object, Kind::other};
}

AnyTensor KernelArguments::import(const char* name, nb::handle tensor, bool is_written) {
  if (!first_tensor_) first_tensor_ = tensor;
  // Only other libraries have tensors that cannot be written.
  return tensors.import_any(name, tensor,
                            is_written && !is_torch(tensor) ? Access::write : Access::read);
}

KernelValue KernelArguments::read_descriptor(const char* name, nb::handle descriptor) {
  static const auto [base, shape, strides, padding, rounding, nan] =
      std::array{interned("base"),
                 interned("shape"),
                 interned("strides"),
                 interned("padding"),
                 interned("round_f32_to_tf32"),
                 interned("nan")};
  const auto [whole, dtype, has_stand_in] =
      import(name, kept_.emplace_back(descriptor.attr(base)), false);
  const Tensor view(whole.data(), whole.dtype(), Axes(name, descriptor.attr(shape)).all(),
                    Axes(name, descriptor.attr(strides)).all());
  // Earlier releases have neither.
  const DescriptorOptions options = {
      nb::getattr(descriptor, padding, nb::none()).equal(nan),
      convert<bool>(name, nb::getattr(descriptor, rounding, nb::none()))};
  return {descriptor, Kind::descriptor, {view, options}, dtype, has_stand_in};
}

void KernelArguments::add(const KernelValue& value, const KernelParameter& parameter,
                          bool is_tritons) {
  if (arguments_.empty()) arguments_.reserve(slots.size());
  if (value.kind == Kind::other) return add_other(value.object, parameter);
  if (value.kind == Kind::descriptor) check_block_shape(value.object, parameter);
  if (value.has_stand_in_dtype) check_element(value.dtype, parameter);
  require(value.kind != Kind::unsigned_integer || parameter.type == (is_tritons ? "i64" : "u64"),
          "{} is 2^63 or more, which no {} holds", parameter.name, parameter.type);
  const KernelArgument::Value& held = value.argument.value();
  if (value.kind == Kind::integer && parameter.type.starts_with('*')) {
    arguments_.emplace_back(std::bit_cast<const void*>(std::get<std::int64_t>(held)));
  } else if (value.has_stand_in_dtype && parameter.type.starts_with('*')) {
    arguments_.emplace_back(std::get<Tensor>(held).data());
  } else {
    arguments_.push_back(value.argument);
  }
}

/// A struct, or a number of another library, such as NumPy's scalars.
void KernelArguments::add_other(nb::handle object, const KernelParameter& parameter) {
  const char* name = parameter.name.c_str();
  if (!parameter.type.starts_with("struct[")) {
    arguments_.push_back(PyIndex_Check(object.ptr()) != 0
                             ? KernelArgument(convert<std::int64_t>(name, object))
                             : KernelArgument(convert<double>(name, object)));
  } else if (nb::hasattr(object, "tma_desc_cpu_ptr")) {  // Triton 3.3's descriptor.
    const auto address = convert<std::uintptr_t>(name, object.attr("tma_desc_cpu_ptr")());
    arguments_.emplace_back(
        KernelArgument::Bytes(std::bit_cast<const std::byte*>(address), sizeof(TensorDescriptor)));
  } else {
    if (PyObject_CheckBuffer(object.ptr()) == 0) fail_on_type(name, object);
    const nb::bytes bytes(object);
    kept_.push_back(bytes);
    arguments_.emplace_back(std::as_bytes(std::span(bytes.c_str(), bytes.size())));
  }
}

void* KernelArguments::scratch(std::size_t bytes) {
  // Tuning launches many times, and must not allocate while it captures.
  if (std::cmp_less(scratch_.elements(), bytes)) {
    const nb::gil_scoped_acquire alone;
    require(first_tensor_.is_valid(), "a call with no tensor has no allocator for scratch memory");
    const nb::handle memory = kept_.emplace_back(interop("scratch_like")(first_tensor_, bytes));
    scratch_ = tensors.import_any("the scratch memory", memory, Access::fresh).view;
  }
  return scratch_.data();
}

}  // namespace nereid::python
