#include "tools/nereid/shape_flags.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "tools/nereid/readers/shape_settings.hpp"

namespace nereid::cli {
namespace {

using Kind = ShapeSetting::Kind;

CLI::Option* add_flag(CLI::App& command, const ShapeSetting& setting, Workload& shape) {
  std::string name(setting.name);
  std::ranges::replace(name, '_', '-');
  const auto set = [&, name](const std::string& text) {
    setting.value.set(shape, "--" + name, text);
  };
  if (setting.value.kind != Kind::truth) {
    constexpr std::array types = {"INT", "FLOAT", "DTYPE"};
    return command.add_option_function<std::string>("--" + name, set, setting.help)
        ->type_name(types.at(static_cast<std::size_t>(setting.value.kind)));
  }
  const std::string names =
      setting.value.is_on ? fmt::format("--{0},!--no-{0}", name) : "--" + name;
  const auto turn = [set](std::int64_t count) { set(count > 0 ? "1" : "0"); };
  return command.add_flag_function(names, turn, setting.help)->take_last();
}

}  // namespace

CLI::Option* add_shape_flags(CLI::App& command, Workload& shape) {
  CLI::Option* op = command.add_option("operation", shape.op,
                                       "rope, flash, paged, step, append, merge or linear");
  for (const ShapeSetting& setting : shape_settings()) {
    CLI::Option* option = add_flag(command, setting, shape)->needs(op);
    if (setting.operations.empty()) continue;
    option->group(fmt::format("For {}", fmt::join(setting.operations, ", ")));
    option->each([&setting, option, op](const std::string&) {
      // `needs` reports a missing operation.
      if (!op->empty()) setting.check_applies_to(op->as<std::string>(), option->get_name());
    });
  }
  command.get_option("--batch-invariant")->excludes("--shared-prefix");
  return op;
}

}  // namespace nereid::cli
