#include "jit/kernel_spec.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid::jit {
namespace {

constexpr std::string_view hw_folder = "kernel_templates/hw/";

std::optional<std::string_view> included_path(std::string_view line) {
  constexpr std::string_view directive = "#include \"";
  if (!line.starts_with(directive)) return std::nullopt;
  line.remove_prefix(directive.size());
  return line.substr(0, line.find('"'));
}

/// Pastes each file once, where it is first included.
class IncludeExpander {
 public:
  IncludeExpander(const FileSet& files, Hardware hardware) : files_(files), hardware_(hardware) {}

  /// `asker` is the place that names the file.
  void paste(std::string_view wanted, std::string_view asker, std::string& source) {
    const auto& [path, text] = resolve(wanted, asker);
    if (!pasted_.insert(path).second) return;
    source += fmt::format("#line 1 {:?}\n", path);
    std::size_t begin = 0;
    for (int next_line = 2; begin < text.size(); ++next_line) {
      const std::size_t end = std::min(text.find('\n', begin), text.size());
      const std::string_view line = text.substr(begin, end - begin);
      begin = end + 1;
      if (const auto included = included_path(line)) {
        paste(*included, fmt::format("{}:{}", path, next_line - 1), source);
        source += fmt::format("#line {} {:?}", next_line, path);
      } else if (!line.starts_with("#pragma once")) {
        source += line;
      }
      source += '\n';
    }
  }

 private:
  [[nodiscard]] const FileSet::value_type* find(std::string_view path) const {
    for (const FileSet* files : {&files_, &embedded_files()}) {
      if (files->contains(path)) return &*files->find(path);
    }
    return nullptr;
  }

  [[nodiscard]] const FileSet::value_type& resolve(std::string_view path,
                                                   std::string_view asker) const {
    if (hardware_ == Hardware::host_twin && path.starts_with(hw_folder)) {
      const auto twin = fmt::format("{}host/{}", hw_folder, path.substr(hw_folder.size()));
      if (const auto* file = find(twin)) return *file;
    }
    if (const auto* file = find(path)) return *file;
    fail(ErrorCode::compile_failed, "{}: there is no kernel source named {}", asker, path);
  }

  const FileSet& files_;
  Hardware hardware_;
  std::set<std::string_view> pasted_;
};

}  // namespace

void check_identifier(std::string_view name) {
  constexpr std::string_view allowed =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";
  require(!name.empty() && name.find_first_not_of(allowed) == std::string_view::npos,
          "'{}' cannot be a name in a kernel; use letters, digits and underscores", name);
}

std::int64_t number_in(const Constant& constant, std::string_view name) {
  require(std::holds_alternative<std::int64_t>(constant), "{} is not a number", name);
  return std::get<std::int64_t>(constant);
}

Dtype dtype_in(const Constant& constant, std::string_view name) {
  require(std::holds_alternative<Dtype>(constant), "{} is not a dtype", name);
  return std::get<Dtype>(constant);
}

std::string to_string(const Constant& constant) {
  return std::visit([](auto value) { return fmt::format("{}", value); }, constant);
}

std::string to_string(const Constants& constants) {
  std::string words;
  for (const auto& [name, value] : constants) {
    words += fmt::format("{}{}={}", words.empty() ? "" : " ", name, to_string(value));
  }
  return words;
}

std::string specialised_source(const KernelSpec& spec, Hardware hardware) {
  check_identifier(spec.name);
  std::string source;
  IncludeExpander expander(spec.files, hardware);
  expander.paste(fmt::format("{}types.h", hw_folder), spec.name, source);
  source += "#line 1 \"constants\"\n";
  for (const auto& [name, value] : spec.constants) {
    check_identifier(name);
    const auto* number = std::get_if<std::int64_t>(&value);
    require(number == nullptr || std::in_range<int>(*number),
            "constant {} is {}, which no int holds", name, to_string(value));
    source += std::holds_alternative<Dtype>(value)
                  ? fmt::format("using {} = nereid::hw::{};\n", name, to_string(value))
                  : fmt::format("constexpr int {} = {};\n", name, to_string(value));
  }
  for (const std::string& prelude : spec.preludes) expander.paste(prelude, spec.name, source);
  expander.paste(spec.path, spec.name, source);
  return source;
}

}  // namespace nereid::jit
