#include "bindings/python/src/arguments.hpp"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>

#include "autotune/config.hpp"
#include "support/fail.hpp"

namespace nereid::python {

void fail_on_type(const char* name, nb::handle object) {
  throw nb::type_error(fmt::format("{} cannot be {:.60}", name, nb::repr(object).c_str()).c_str());
}

/// By its name, be it torch's, NumPy's or a string.
template <>
Dtype convert(const char* name, nb::handle object) {
  using Named = std::pair<std::string_view, Dtype>;
  constexpr std::array<Named, 8> names = {{{"float16", Dtype::f16},
                                           {"bfloat16", Dtype::bf16},
                                           {"float32", Dtype::f32},
                                           {"int32", Dtype::i32},
                                           {"int64", Dtype::i64},
                                           {"float8_e4m3fn", Dtype::e4m3},
                                           {"int8", Dtype::i8},
                                           {"bool", Dtype::boolean}}};
  std::string text = nb::str(nb::getattr(object, "__name__", object)).c_str();
  text.erase(0, text.rfind('.') + 1);
  const auto* found = std::ranges::find_if(names, [&](const Named& named) {
    return text == named.first || text == name_of(named.second);
  });
  if (found == names.end()) fail_on_type(name, object);
  return found->second;
}

template <>
Config convert(const char* name, nb::handle object) {
  if (!nb::isinstance<nb::dict>(object)) fail_on_type(name, object);
  Config config;
  for (const auto [setting, value] : nb::borrow<nb::dict>(object)) {
    const auto text = convert<std::string>("a name in config", setting);
    autotune::set(config, text, convert<int>(text.c_str(), value));
  }
  return config;
}

Runtime& runtime_from(nb::handle wrapper) {
  if (!wrapper.is_none()) return *native<Runtime>("runtime", wrapper);
  // Never destroyed, since graphs may hold its kernels to the very end.
  static auto* const shared = new Runtime();
  return *shared;
}

int current_gpu() {
  CUdevice gpu = 0;
  jit::check(jit::driver().cuCtxGetDevice(&gpu), "find the context's device");
  return gpu;
}

Place place_from(const Runtime& runtime, nb::handle stream) {
  if (runtime.options().interpret) return {};
  const nb::object place = interop("current_place")(stream);
  Stream chosen = stream_from(place[1]);
  if (!place[0].is_none()) return {nb::cast<int>(place[0]), chosen};
  const jit::ContextScope scope(jit::context_of(chosen));
  return {current_gpu(), chosen};
}

Arguments::Arguments(const Given& given)
    : tensors(given.caller),
      unread_(given.positional),
      keyword_values_(given.positional.data() + given.positional.size()) {
  if (given.keywords == nullptr) return;
  keywords_ = items_of(given.keywords);
  if (keywords_.size() >= 64) throw nb::type_error("too many arguments");
  unread_keywords_ = (std::uint64_t{1} << keywords_.size()) - 1;
}

void Arguments::require_all_read() const {
  if (!unread_.empty()) throw nb::type_error("too many arguments");
  if (unread_keywords_ != 0)
    fail_on_type("an argument's name", keywords_[std::countr_zero(unread_keywords_)]);
}

Imported Arguments::imported(const char* name, Access access) {
  const nb::handle object = next(name);
  if (object.is_none()) fail_on_type(name, object);
  return {object, tensors.import(name, object, access)};
}

Tensor Arguments::result(const Imported& q, const Imported& v, bool heads_first) {
  result_ = nb::borrow(next("out"));
  if (!result_.is_none()) return tensors.import("out", result_, Access::write);
  result_ = output_like(q, v, heads_first, tensors.gpu());
  return tensors.import("out", result_, Access::fresh);
}

std::vector<Tensor> Arguments::inputs(const char* name, nb::handle list) {
  if (!nb::isinstance<nb::tuple>(list) && !nb::isinstance<nb::list>(list)) fail_on_type(name, list);
  std::vector<Tensor> all(nb::len(list));
  for (std::size_t index = 0; index < all.size(); ++index)
    all[index] = tensors.import(name, list[index], Access::read);
  return all;
}

const Config* Arguments::config() {
  const nb::handle settings = next("config");
  if (settings.is_none()) return nullptr;
  config_ = convert<Config>("config", settings);
  return &config_;
}

Scoring Arguments::scoring() {
  Scoring scoring;
  group("scoring", 8, [&] {
    scoring.soft_cap = value<double>("soft_cap");
    scoring.alibi_slopes = input("alibi_slopes");
    scoring.bias = input("bias");
    scoring.function = native<ScoreFunction>("function", next("function"));
    scoring.function_tensors = function_tensors_ =
        inputs("function_tensors", next("function_tensors"));
    scoring.mask = input("mask");
    std::tie(scoring.window.left, scoring.window.right) =
        value<std::pair<std::int64_t, std::int64_t>>("window");
    scoring.sinks = input("sinks");
  });
  return scoring;
}

Scales Arguments::scales() {
  Scales scales;
  group("scales", 3, [&] { scales = {input("scales.q"), input("scales.k"), input("scales.v")}; });
  return scales;
}

}  // namespace nereid::python
