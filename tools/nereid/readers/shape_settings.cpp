#include "tools/nereid/readers/shape_settings.hpp"

#include <algorithm>

#include "operations/trials/catalog.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"

namespace nereid::cli {
namespace {

using Kind = ShapeSetting::Kind;
using Value = ShapeSetting::Value;
using Text = std::string_view;

template <class Part, class Field>
Field& field_of(Workload& workload, Field Part::* member) {
  if constexpr (std::is_same_v<Part, Workload>) {
    return workload.*member;
  } else if constexpr (std::is_same_v<Part, AttentionFeatures>) {
    return workload.features.*member;
  } else if constexpr (std::is_same_v<Part, LinearFeatures>) {
    return workload.linear.*member;
  } else {
    return workload.step.*member;
  }
}

Value count(auto member, int most, int least = 1) {
  return {Kind::whole_number, [=](Workload& workload, Text label, Text text) {
            field_of(workload, member) = whole_number(label, text, least, most);
          }};
}

Value number(auto member) {
  return {Kind::number, [=](Workload& workload, Text label, Text text) {
            const auto value = parse_number(text);
            if (!value) fail(ErrorCode::invalid_argument, "{} is '{}', not a number", label, text);
            const double given = *value;
            field_of(workload, member) = given;
          }};
}

Value dtype(auto... members) {
  return {Kind::dtype, [=](Workload& workload, Text /*label*/, Text text) {
            ((field_of(workload, members) = parse_dtype(text)), ...);
          }};
}

Value flag(auto member) {
  Workload usual;
  return {Kind::truth,
          [=](Workload& workload, Text label, Text text) {
            field_of(workload, member) = truth(label, text);
          },
          field_of(usual, member)};
}

std::vector<ShapeSetting> all_settings() {
  constexpr int widest = 1 << 16;
  constexpr int most = 1 << 20;
  constexpr int longest = 1 << 30;
  using Features = AttentionFeatures;
  const std::vector<Text> heads = {"rope", "flash", "paged", "step", "append", "merge"};
  const std::vector<Text> cache = {"paged", "step", "append"};
  const std::vector<Text> attention = {"flash", "paged", "step"};
  const std::vector<Text> paged = {"paged", "step"};
  return {
      {"dtype", {}, dtype(&Workload::dtype, &Workload::kv_dtype), "f16, bf16, f32 or e4m3 [bf16]"},
      {"head_dim", heads, count(&Workload::head_dim, widest), "[128]"},
      {"q_heads", heads, count(&Workload::q_heads, most), "[32]"},
      {"kv_heads",
       {"rope", "flash", "paged", "step", "append"},
       count(&Workload::kv_heads, most),
       "[8]"},
      {"value_dim",
       {"flash", "paged", "step", "append"},
       count(&Workload::value_dim, widest),
       "[the head dim]"},
      {"strided",
       {"flash", "paged", "step", "append", "merge", "linear"},
       flag(&Features::strided),
       "Rows that are not 16-byte aligned"},
      {"out_dtype",
       {"flash", "paged", "step", "merge"},
       dtype(&Features::out_dtype),
       "Of the output"},

      {"page_size", cache, count(&Workload::page_size, most), "[16]"},
      {"kv_dtype", cache, dtype(&Workload::kv_dtype),
       "Of the cache, such as e4m3 or i8 [the dtype]"},

      {"causal", attention, flag(&Workload::causal), "Causal unless told otherwise"},
      {"scale", attention, number(&Features::scale), "Of the scores [1/sqrt(head dim)]"},
      {"window", attention, count(&Features::window, longest, 0),
       "The keys that a query sees before its own"},
      {"soft_cap", attention, number(&Features::soft_cap), "Caps the scores by tanh"},
      {"alibi", attention, flag(&Features::alibi), "ALiBi slopes"},
      {"sinks", attention, flag(&Features::sinks), "Attention sinks"},
      {"mask", attention, flag(&Features::mask), "A boolean mask"},
      {"bias", attention, dtype(&Features::bias), "A bias in f16, bf16 or f32"},
      {"packed", attention, flag(&Features::packed), "Offsets, as a packed or ragged batch has"},

      {"shared_prefix", paged, count(&Workload::shared_prefix, longest),
       "Tokens that all sequences share"},
      {"batch_invariant", paged, flag(&Features::batch_invariant), "The same bits in any batch"},
      {"tree", paged, flag(&Features::tree), "A tree mask"},
      {"token_major", paged, flag(&Features::token_major),
       "A pool of [pages, page_size, heads, dim]"},

      {"rotary", {"step"}, flag(&StepFeatures::rotary), "Rotary unless told otherwise"},
      {"qk_norm", {"step"}, flag(&StepFeatures::norms), "RMS norms of q and k"},
      {"slots",
       {"step"},
       flag(&StepFeatures::slots),
       "Without, the batch gives slots and positions"},

      {"inputs", {"linear"}, count(&LinearFeatures::inputs, most), "K [4096]"},
      {"outputs", {"linear"}, count(&LinearFeatures::outputs, most), "N [4096]"},
      {"bits", {"linear"}, count(&LinearFeatures::bits, 8), "2, 4 or 8 [4]"},
      {"group_size", {"linear"}, count(&LinearFeatures::group_size, most), "[128]"},
      {"asymmetric", {"linear"}, flag(&LinearFeatures::asymmetric), "Zero points that differ"},
      {"act_order", {"linear"}, flag(&LinearFeatures::act_order), "A shuffled g_idx"},
      {"add_bias", {"linear"}, flag(&LinearFeatures::bias), "A bias for each output"}};
}

}  // namespace

bool ShapeSetting::applies_to(std::string_view operation) const {
  const Text known = catalog_entry(operation).name;
  return operations.empty() ||
         std::ranges::count(operations, known == "step-append" ? "step" : known) != 0;
}

void ShapeSetting::check_applies_to(std::string_view operation, std::string_view label) const {
  require(applies_to(operation), "{} does not apply to {}; it is for {}", label, operation,
          fmt::join(operations, ", "));
}

const std::vector<ShapeSetting>& shape_settings() {
  static const std::vector<ShapeSetting> settings = all_settings();
  return settings;
}

int whole_number(std::string_view label, std::string_view text, int least, int most) {
  const std::int64_t number = parse_whole_number(text).value_or(least - 1);
  require(number >= least && number <= most,
          "{} is '{}', not a whole number from {} to {} with no separators", label, text, least,
          most);
  return static_cast<int>(number);
}

bool truth(std::string_view label, std::string_view text) {
  const std::int64_t number = parse_setting(text).value_or(-1);
  require(number == 0 || number == 1, "{} is '{}', not 1 or 0", label, text);
  return number == 1;
}

}  // namespace nereid::cli
