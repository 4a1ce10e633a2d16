// The input as a definition and a call of nereid/kernels.h. It runs on tests/fake_cuda.
#include "nereid/kernels.h"
#include "tests/fuzz/c_handles.hpp"

namespace nereid::test {
namespace {

class Call : Draws {
 public:
  using Draws::Draws;

  void run() {
    const std::array<nereid_setting, 2> settings = {
        {{"BLOCK", mostly(64)}, {among({"num_warps", "num_ctas", "num_warp"}), mostly(1)}}};
    const auto first = make(nereid_config_create, nereid_config_destroy, settings.data(), 1);
    const auto second = make(nereid_config_create, nereid_config_destroy, settings.data(), 2);
    const std::array<const nereid_config*, 2> configs = {first.get(), second.get()};
    const std::array<const char*, 2> key = {mostly_text("n"), nullptr};
    const std::array<const char*, 2> written = {mostly_text("x"), nullptr};
    const std::array<nereid_parameter, 3> parameters = {
        parameter("x", among({"*f32", "*DTYPE", "*"})), parameter("n", among({"i32", "i8", "u64"})),
        parameter("a", among({"f16", "bf16", "f64", "struct[8]"}))};
    auto definition = blank<nereid_kernel_definition>();
    definition.name = mostly_text("kernel");
    definition.source = or_null("BLOCK NUM_CTAS");
    definition.parameters = or_null(parameters.data());
    definition.parameter_count = rarely() ? among({-1, 0, 2}) : 3;
    definition.configs = or_null(configs.data());
    definition.config_count = among({2, 1, 0});
    definition.key = or_null(key.data());
    definition.outputs = or_null(written.data());
    definition.data = this;
    definition.grid = [](void* self, nereid_meta* meta) {
      return nereid_grid{nereid_meta_number(meta, static_cast<Call*>(self)->mostly_text("n")), 1,
                         1};
    };
    const auto kernel =
        make(nereid_jit_kernel_create, nereid_jit_kernel_destroy, or_null(&definition));

    const nereid_tensor x = tensor(NEREID_F32, {mostly<std::int64_t>(100)});
    const std::array arguments = {argument(NEREID_TENSOR, x), argument(NEREID_INTEGER, x),
                                  argument(flag() ? NEREID_NUMBER : NEREID_STRUCT, x)};
    const nereid_constant constant = {mostly_text("DTYPE"), mostly<std::int64_t>(0),
                                      mostly<int>(NEREID_F32)};
    const nereid_grid grid = {mostly<std::int64_t>(1), mostly<std::int64_t>(1),
                              mostly<std::int64_t>(1)};
    auto call = blank<nereid_kernel_call>();
    call.arguments = or_null(arguments.data());
    call.argument_count = rarely() ? among({-1, 0, 2}) : 3;
    call.constants = or_null(&constant);
    call.constant_count = among({1, 0});
    call.grid = flag() ? &grid : nullptr;
    call.config = flag() ? second.get() : nullptr;
    nereid_runtime* runtime = or_null(shared_runtime());
    nereid_choice choice;
    check(nereid_jit_kernel_launch(kernel.get(), runtime, or_null(&call), nullptr));
    check(nereid_jit_kernel_choice_for(kernel.get(), runtime, &call, nullptr, or_null(&choice)));
    if (rarely()) check(nereid_jit_kernel_prepare(kernel.get(), runtime, &call, nullptr));
  }

 private:
  const char* mostly_text(const char* usual) {
    return rarely() ? or_null(among({"", "n", "x", "BLOCK", "a b", "tensordesc<", "struct[0]"}))
                    : usual;
  }

  nereid_parameter parameter(const char* name, const char* type) {
    return {mostly_text(name), mostly_text(type), mostly(0)};
  }

  nereid_argument argument(nereid_argument_kind kind, const nereid_tensor& tensor) {
    return {.kind = mostly(kind),
            .pads_with_nan = rarely(),
            .rounds_to_tf32 = rarely(),
            .tensor = or_null(&tensor),
            .pointer = or_null(&tensor),
            .bytes = among<std::size_t>({8, 0, 16}),
            .integer = mostly<std::int64_t>(100),
            .number = mostly(0.5)};
  }
};

}  // namespace

void fuzz(std::string_view input) { Call(input).run(); }

}  // namespace nereid::test
