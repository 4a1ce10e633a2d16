#include "jit/triton_ir.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "nereid/selection.hpp"
#include "support/text.hpp"

namespace nereid::jit {
namespace {

/// The place of the first of `ends` that is outside all brackets and quotes.
std::size_t find_outermost(std::string_view text, std::string_view ends) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto is_one_of = [&](std::string_view letters) {
      return letters.find(text[at]) != std::string_view::npos;
    };
    if (is_one_of("\\")) {
      ++at;
    } else if (is_one_of("\"")) {
      is_quoted = !is_quoted;
    } else if (!is_quoted) {
      if (depth == 0 && is_one_of(ends)) return at;
      if (is_one_of("([{<")) ++depth;
      if (is_one_of(")]}>")) --depth;
    }
  }
  return std::string_view::npos;
}

/// It is empty if `begin` is not there.
std::string_view after(std::string_view text, std::string_view begin) {
  const std::size_t at = text.find(begin);
  return at == std::string_view::npos ? "" : text.substr(at + begin.size());
}

std::string_view before(std::string_view text, std::string_view ends) {
  return text.substr(0, find_outermost(text, ends));
}

/// Only descriptors have signed and unsigned integers, and a launch treats those alike.
std::string_view element_name(std::string_view element) {
  if (element.starts_with("ui") || element.starts_with("si")) element.remove_prefix(1);
  if (element == "i1") return name_of(Dtype::boolean);
  return element == "f8E4M3FN" ? name_of(Dtype::e4m3) : element;
}

/// From `32x64xf16`, which may be inside `tensor<>`, and may have a layout after it.
std::string descriptor_type(std::string_view block) {
  block = before(block.starts_with("tensor<") ? after(block, "<") : block, ",>");
  std::vector<std::string_view> sizes;
  for (; parse_integer<int>(before(block, "x")); block = after(block, "x"))
    sizes.push_back(before(block, "x"));
  return fmt::format("tensordesc<{}[{}]>", element_name(block), fmt::join(sizes, ","));
}

/// From `%x: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc(...)`.
KernelParameter parse_parameter(std::string_view text) {
  const std::string_view declared = before(after(text, ": "), " ");
  const std::string_view rest = after(text, ": ").substr(declared.size());
  const std::string_view attributes = rest.starts_with(" {") ? before(rest.substr(2), "}") : "";
  std::string type(declared);
  if (attributes.find("tt.nv_tma_desc") != std::string_view::npos) {
    type = struct_type<TensorDescriptor>();  // Triton 3.3 leaves it to the caller to encode.
  } else if (declared.starts_with("!tt.ptr<")) {
    type = fmt::format("*{}", element_name(before(after(declared, "<"), ",>")));
  } else if (declared.starts_with("!tt.tensordesc<")) {
    type = descriptor_type(after(declared, "<"));
  }
  return {std::string(before(after(text, "%"), ":")), type,
          parse_integer<int>(before(after(attributes, "tt.divisibility = "), " ")).value_or(1)};
}

}  // namespace

std::optional<std::vector<KernelParameter>> declared_parameters(std::string_view ir,
                                                                std::string_view kernel) {
  std::string_view list = after(ir, fmt::format("tt.func public @{}(", kernel));
  const std::size_t end = find_outermost(list, ")");
  if (end == std::string_view::npos) return std::nullopt;
  std::vector<KernelParameter> parameters;
  for (list = list.substr(0, end); !list.empty();) {
    const std::string_view text = before(list, ",");
    parameters.push_back(parse_parameter(text));
    list.remove_prefix(std::min(text.size() + 1, list.size()));
  }
  return parameters;
}

}  // namespace nereid::jit
