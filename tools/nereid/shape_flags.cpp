#include "tools/nereid/shape_flags.hpp"

#include <algorithm>

#include "operations/trials/catalog.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"

namespace nereid::cli {
namespace {

/// Adds flags that apply to the same operations, under one heading of the help.
class Flags {
 public:
  /// With no `takers`, they apply to all.
  Flags(CLI::App& command, CLI::Option* operation, std::vector<std::string> takers = {})
      : command_(command), operation_(operation), takers_(std::move(takers)) {}

  template <class Value>
  CLI::Option* value(const char* name, Value& value, const char* help) const {
    return restricted(command_.add_option(name, value, help));
  }

  void number(const char* name, int& number, int most, const char* help = "") const {
    CLI::Option* option = value(name, number, help)->check(CLI::Range(1, most));
    if (number != 0) option->capture_default_str();
  }

  template <class... Targets>
  void dtype(const char* name, const char* help, Targets&... targets) const {
    const auto set = [&](const std::string& text) { ((targets = parse_dtype(text)), ...); };
    restricted(command_.add_option_function<std::string>(name, set, help))->type_name("DTYPE");
  }

  CLI::Option* flag(const char* name, bool& on, const char* help) const {
    return restricted(command_.add_flag(name, on, help));
  }

 private:
  CLI::Option* restricted(CLI::Option* option) const {
    option->needs(operation_);
    if (takers_.empty()) return option;
    option->group(fmt::format("For {}", fmt::join(takers_, ", ")));
    return option->each([option, operation = operation_, takers = takers_](const std::string&) {
      if (operation->empty()) return;  // `needs` reports that.
      std::string_view name = catalog_entry(operation->as<std::string>()).name;
      if (name == "step-append") name = "step";
      require(std::ranges::count(takers, name) != 0, "{} does not apply to {}; it is for {}",
              option->get_name(), name, fmt::join(takers, ", "));
    });
  }

  CLI::App& command_;
  CLI::Option* operation_;
  std::vector<std::string> takers_;
};

}  // namespace

CLI::Option* add_shape_flags(CLI::App& command, Workload& shape) {
  constexpr int widest = 1 << 16;
  constexpr int most = 1 << 20;
  constexpr int longest = 1 << 30;
  AttentionFeatures& features = shape.features;
  CLI::Option* op =
      command.add_option("operation", shape.op, "rope, flash, paged, step, append or merge");

  const Flags all(command, op);
  // Flags take effect in the order in which they are added, so --kv-dtype overrides this one.
  all.dtype("--dtype", "f16, bf16, f32 or e4m3 [bf16]", shape.dtype, shape.kv_dtype);
  all.number("--head-dim", shape.head_dim, widest);
  all.number("--q-heads", shape.q_heads, most);
  Flags(command, op, {"rope", "flash", "paged", "step", "append"})
      .number("--kv-heads", shape.kv_heads, most);
  Flags(command, op, {"flash", "paged", "step", "append"})
      .number("--value-dim", shape.value_dim, widest, "[the head dim]");
  Flags(command, op, {"flash", "paged", "step", "append", "merge"})
      .flag("--strided", features.strided, "Rows that are not 16-byte aligned");
  Flags(command, op, {"flash", "paged", "step", "merge"})
      .dtype("--out-dtype", "Of the output", features.out_dtype);

  const Flags cache(command, op, {"paged", "step", "append"});
  cache.number("--page-size", shape.page_size, most);
  cache.dtype("--kv-dtype", "Of the cache, such as e4m3 or i8 [the dtype]", shape.kv_dtype);

  const Flags attention(command, op, {"flash", "paged", "step"});
  attention.flag("--causal,!--no-causal", shape.causal, "Causal unless told otherwise");
  attention.value("--scale", features.scale, "Of the scores [1/sqrt(head dim)]");
  attention.value("--window", features.window, "The keys that a query sees before its own")
      ->check(CLI::Range(0, longest));
  attention.value("--soft-cap", features.soft_cap, "Caps the scores by tanh");
  attention.flag("--alibi", features.alibi, "ALiBi slopes");
  attention.flag("--sinks", features.sinks, "Attention sinks");
  attention.flag("--mask", features.mask, "A boolean mask");
  attention.dtype("--bias", "A bias in f16, bf16 or f32", features.bias);
  attention.flag("--packed", features.packed, "Offsets, as a packed or ragged batch has");

  const Flags paged(command, op, {"paged", "step"});
  paged.number("--shared-prefix", shape.shared_prefix, longest, "Tokens that all sequences share");
  paged.flag("--batch-invariant", features.batch_invariant, "The same bits in any batch")
      ->excludes("--shared-prefix");
  paged.flag("--tree", features.tree, "A tree mask");
  paged.flag("--token-major", features.token_major, "A pool of [pages, page_size, heads, dim]");

  const Flags step(command, op, {"step"});
  step.flag("--rotary,!--no-rotary", shape.step.rotary, "Rotary unless told otherwise");
  step.flag("--qk-norm", shape.step.norms, "RMS norms of q and k");
  step.flag("--slots,!--no-slots", shape.step.slots,
            "Without, the batch gives slots and positions");
  return op;
}

}  // namespace nereid::cli
