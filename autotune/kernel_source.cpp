#include "autotune/kernel_source.hpp"

#include <xxhash.h>

#include <algorithm>

#include "jit/kernel_spec.hpp"
#include "support/fail.hpp"

namespace nereid::autotune {
namespace {

/// A type that is passed as this one is.
std::string stand_in(const jit::Signature::Type& type) {
  using Kind = jit::Signature::Type::Kind;
  if (type.kind == Kind::pointer) return "void*";
  if (type.kind == Kind::structure) return fmt::format("char[{}]", type.bytes);
  if (type.kind == Kind::floating && type.bytes > 2) return type.bytes == 8 ? "double" : "float";
  return fmt::format("nereid::hw::u{}", 8 * type.bytes);
}

/// The driver trusts the launcher, so a wrong list would give the kernel garbage.
std::string parameter_checks(const std::string& kernel, const jit::Signature& signature) {
  const std::vector<KernelParameter>& parameters = signature.parameters();
  const std::string passing = fmt::format("nereid::hw::Passing<decltype({})>", kernel);
  std::string checks =
      fmt::format("static_assert({}::count == {}, \"the definition lists {} parameters\");\n",
                  passing, parameters.size(), parameters.size());
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const std::string claim = fmt::format("the definition gives {} the type {}",
                                          parameters[index].name, parameters[index].type);
    checks += fmt::format("static_assert({}::takes<{}>({}), {:?});\n", passing,
                          stand_in(signature.type(index)), index, claim);
  }
  return checks;
}

}  // namespace

KernelSource::KernelSource(const KernelDefinition& definition, const jit::Signature& signature,
                           std::span<const Config> defaults)
    : source_path_(definition.name + ".cu") {
  jit::check_identifier(definition.name);
  template_ = fmt::format(
      "#include \"kernel_templates/hw/cuda.cuh\"\n"
      "#include \"kernel_templates/hw/passing.h\"\n"
      "#include \"{0}.cu\"\n"
      "NEREID_EXPORT({0}, ::{0})\n{1}",
      definition.name, parameter_checks(definition.name, signature));
  if (!definition.source.empty()) {
    add(path, template_);
    add(source_path_, definition.source);
  }
  for (const auto& [name, text] : definition.headers) add(name, text);

  std::string all = fmt::format("{}{}", files_, definition.configs_yaml);
  for (const Config& config : defaults) all += to_string(config) + '\n';
  fingerprint_ = static_cast<std::int64_t>(XXH3_64bits(all.data(), all.size()) >> 1);
}

void KernelSource::add(std::string_view name, std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  require(text.find('\0') == std::string_view::npos, "{} holds a null byte; save it as UTF-8",
          name);
  require(files_.emplace(name, text).second, "a header cannot be named {}, as the source is", name);
}

bool KernelSource::mentions(std::string_view word) const {
  return std::ranges::any_of(
      files_, [&](const auto& file) { return file.second.find(word) != std::string_view::npos; });
}

}  // namespace nereid::autotune
