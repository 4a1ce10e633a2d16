#include "jit/signature.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "jit/kernel_spec.hpp"
#include "kernel_templates/hw/host/float16.h"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid::jit {
namespace {

using Kind = Signature::Type::Kind;

constexpr std::array<Signature::Type, 11> number_types = {
    {{"i1", Kind::integer, 1, 0, 1},
     {"i8", Kind::integer, 1, INT8_MIN, INT8_MAX},
     {"i16", Kind::integer, 2, INT16_MIN, INT16_MAX},
     {"i32", Kind::integer, 4, INT32_MIN, INT32_MAX},
     {"i64", Kind::integer, 8},
     {"u32", Kind::integer, 4, 0, UINT32_MAX},
     {"u64", Kind::integer, 8},
     {"f16", Kind::floating, 2},
     {"bf16", Kind::floating, 2},
     {"f32", Kind::floating, 4},
     {"f64", Kind::floating, 8}}};

Signature::Type type_of(std::string_view kernel, const KernelParameter& parameter) {
  if (parameter.type.starts_with('*') || !descriptor_element(parameter.type).empty())
    return {"*", Kind::pointer, sizeof(void*)};
  if (std::string_view size = parameter.type; size.starts_with("struct[") && size.ends_with(']')) {
    size.remove_prefix(size.find('[') + 1);
    size.remove_suffix(1);
    const int bytes = parse_integer<int>(size).value_or(0);
    if (bytes > 0) return {"struct", Kind::structure, bytes};
  }
  std::vector<std::string_view> known;
  for (const Signature::Type& type : number_types) {
    if (type.name == parameter.type) return type;
    known.push_back(type.name);
  }
  fail(ErrorCode::unsupported,
       "{}: {} has type '{}', which is no pointer, no struct and none of {}", kernel,
       parameter.name, parameter.type, fmt::join(known, ", "));
}

/// What a pointer's tensor must hold, or nothing if any dtype will do.
std::string_view element_of(std::string_view type, std::span<const KernelConstant> constants) {
  if (!type.starts_with('*'))
    return find_dtype(descriptor_element(type)) ? descriptor_element(type) : "";
  const std::string_view element = type.substr(1);
  for (const KernelConstant& constant : constants) {
    if (constant.name() == element) return name_of(dtype_in(constant.value(), element));
  }
  return element;
}

/// By way of a float it would be rounded twice.
template <class Half>
std::uint16_t nearest_bits(Dtype dtype, double value) {
  if (std::isfinite(value)) {
    const double unit = unit_in_last_place(dtype, value);
    value = std::nearbyint(value / unit) * unit;
  }
  return hw::host::narrow<Half>(static_cast<float>(value)).bits;
}

}  // namespace

std::string_view descriptor_element(std::string_view type) {
  constexpr std::string_view opening = "tensordesc<";
  if (!type.starts_with(opening)) return {};
  type.remove_prefix(opening.size());
  return type.substr(0, type.find('['));
}

Signature::Signature(std::string kernel, std::vector<KernelParameter> parameters, Bf16 bf16)
    : kernel_(std::move(kernel)), parameters_(std::move(parameters)), bf16_(bf16) {
  require_supported(parameters_.size() <= max_parameters,
                    "{} has {} parameters, and {} is the most", kernel_, parameters_.size(),
                    max_parameters);
  for (const KernelParameter& parameter : parameters_) {
    const Type& type = types_.emplace_back(type_of(kernel_, parameter));
    const bool is_whole = type.kind == Kind::pointer || type.kind == Kind::integer;
    require(parameter.multiple_of == 1 || (parameter.multiple_of > 1 && is_whole),
            "{}: {}, of type {}, cannot be a multiple of {}", kernel_, parameter.name,
            parameter.type, parameter.multiple_of);
  }
}

std::size_t Signature::index_of(std::string_view name, Type::Kind kind) const {
  const std::size_t index =
      std::ranges::find(parameters_, name, &KernelParameter::name) - parameters_.begin();
  if (index == parameters_.size() || types_[index].kind != kind) {
    fail(ErrorCode::invalid_argument, "{}({}) has no {} parameter named '{}'", kernel_,
         to_string(*this), kind == Kind::pointer ? "pointer" : "integer", name);
  }
  return index;
}

std::uint64_t Signature::bits_of(std::size_t index, const KernelArgument::Value& value) const {
  const Type& type = types_[index];
  const KernelParameter& parameter = parameters_[index];
  const auto* integer = std::get_if<std::int64_t>(&value);
  const auto* number = std::get_if<double>(&value);
  if (type.kind == Kind::pointer) {
    const auto* tensor = std::get_if<Tensor>(&value);
    require(tensor != nullptr || std::holds_alternative<const void*>(value),
            "{}: {} takes a tensor or a pointer", kernel_, parameter.name);
    return std::bit_cast<std::uint64_t>(tensor != nullptr ? tensor->data()
                                                          : std::get<const void*>(value));
  }
  if (type.kind == Kind::integer) {
    require(integer != nullptr, "{}: {} takes an integer", kernel_, parameter.name);
    require(*integer >= type.least && *integer <= type.most, "{}: {} is {}, which no {} holds",
            kernel_, parameter.name, *integer, type.name);
    return *integer;
  }
  require(integer != nullptr || number != nullptr, "{}: {} takes a number", kernel_,
          parameter.name);
  const double wide = number != nullptr ? *number : static_cast<double>(*integer);
  if (type.bytes == 8) return std::bit_cast<std::uint64_t>(wide);
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(wide));
  if (type.bytes == 4) return single;
  if (type.name == "f16") return nearest_bits<hw::f16>(Dtype::f16, wide);
  return bf16_ == Bf16::truncated ? single >> 16 : nearest_bits<hw::bf16>(Dtype::bf16, wide);
}

std::uint64_t Signature::checked_bits_of(std::size_t index, const KernelArgument::Value& value,
                                         std::span<const KernelConstant> constants) const {
  const auto& [name, type, multiple_of] = parameters_[index];
  const auto bits = static_cast<std::int64_t>(bits_of(index, value));
  if (const auto* tensor = std::get_if<Tensor>(&value); tensor != nullptr && *tensor) {
    const std::string_view element = element_of(type, constants);
    if (!element.empty() && element != name_of(tensor->dtype())) {
      require(element[0] >= 'a', "{}: {} points to {}, so the call must give that constant",
              kernel_, name, element);  // No dtype begins with a capital.
      fail(ErrorCode::invalid_argument, "{}: {} points to {}, but its tensor is {}", kernel_, name,
           element, tensor->dtype());
    }
  }
  require(multiple_of == 1 || bits % multiple_of == 0,
          "{} was compiled for {}{} to be a multiple of {}, but it is {}", kernel_,
          types_[index].kind == Kind::pointer ? "the address of " : "", name, multiple_of, bits);
  return bits;
}

void Signature::fail_on_count(std::size_t given) const {
  fail(ErrorCode::invalid_argument, "{}({}) takes {} arguments, not {}", kernel_, to_string(*this),
       parameters_.size(), given);
}

void Signature::fail_on_struct(std::size_t index) const {
  fail(ErrorCode::invalid_argument, "{}: {} takes by_value of a struct of {} bytes", kernel_,
       parameters_[index].name, types_[index].bytes);
}

std::string to_string(const Signature& signature) {
  std::vector<std::string> words;
  for (const auto& [name, type, multiple_of] : signature.parameters()) {
    words.push_back(fmt::format("{}: {}", name, type));
    if (multiple_of != 1) words.back() += fmt::format(":{}", multiple_of);
  }
  return fmt::format("{}", fmt::join(words, ", "));
}

void fail_on_grid(const Grid& grid, int cluster_blocks) {
  fail(ErrorCode::invalid_argument,
       "the grid is ({}, {}, {}), but its axes must be from 0 to ({}, {}, {})", grid.x, grid.y,
       grid.z, INT32_MAX / cluster_blocks, UINT16_MAX, UINT16_MAX);
}

}  // namespace nereid::jit
