#include <exception>

#include "bindings/c/convert.hpp"
#include "bindings/c/kernel_call.hpp"

using namespace nereid;
using namespace nereid::c;

// NOLINTBEGIN(readability-identifier-naming): these are C's names.
struct nereid_jit_kernel {
  JitKernel value;
};

struct nereid_meta {
  const Meta& value;
  std::exception_ptr failure{};  // It cannot pass through the callback's frames.
};
// NOLINTEND(readability-identifier-naming)

namespace {

static_assert(NEREID_SHIPPED_DEFAULT == static_cast<int>(ConfigSource::shipped_default) &&
              NEREID_TUNING_RECORD == static_cast<int>(ConfigSource::tuning_record) &&
              NEREID_CALLER == static_cast<int>(ConfigSource::caller));

template <class Result>
Result ask(Result (*callback)(void*, nereid_meta*), void* data, const Meta& meta) {
  nereid_meta shown{meta};
  const Result result = callback(data, &shown);
  if (shown.failure) std::rethrow_exception(shown.failure);
  return result;
}

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

std::vector<std::string> names_in(const char* const* list) {
  std::vector<std::string> names;
  for (; list != nullptr && *list != nullptr; ++list) names.emplace_back(*list);
  return names;
}

void set_callbacks(KernelDefinition& made, const nereid_kernel_definition& in) {
  if (in.grid != nullptr) {
    made.grid = [callback = in.grid, data = in.data](const Meta& meta) {
      const auto [x, y, z] = ask(callback, data, meta);
      return Grid{x, y, z};
    };
  }
  if (in.shared_bytes != nullptr) {
    made.heuristics = [callback = in.shared_bytes, data = in.data](Specialisation& spec,
                                                                   const Meta& meta) {
      spec.shared_bytes = ask(callback, data, meta);
    };
  }
  if (in.prune != nullptr) {
    made.prune = [callback = in.prune, data = in.data](const Meta& meta) {
      return ask(callback, data, meta);
    };
  }
}

void set_triton_folders(KernelDefinition& made, const char* const* folders) {
  require(!made.configs.empty(), "triton_folders needs configs, one for each folder");
  std::vector<std::string> paths;
  for (const char* folder : array("triton_folders", folders, std::ssize(made.configs)))
    paths.emplace_back(&given("each of triton_folders", folder));
  made.triton_folder = folder_by_config(made.configs, std::move(paths));
}

KernelDefinition definition_of(const nereid_kernel_definition& in) {
  KernelDefinition made{.name = &given("the definition's name", in.name),
                        .source = text_of(in.source),
                        .launch_pdl = in.launch_pdl,
                        .configs_yaml = text_of(in.configs_yaml),
                        .record_name = text_of(in.record_name),
                        .reset_to_zero = names_in(in.reset_to_zero),
                        .restore_value = names_in(in.restore_value),
                        .outputs = names_in(in.outputs),
                        .tolerance = unless_null(in.tolerance)};
  for (const auto& [path, text] : array("headers", in.headers, in.header_count))
    made.headers[&given("a header's path", path)] = &given("a header's text", text);
  for (const auto& [name, type, multiple_of] :
       array("parameters", in.parameters, in.parameter_count)) {
    made.parameters.push_back({&given("a parameter's name", name),
                               &given("a parameter's type", type), or_default(multiple_of, 1)});
  }
  for (const nereid_config* config : array("configs", in.configs, in.config_count))
    made.configs.push_back(given("each of configs", config).value);
  for (const std::string& name : names_in(in.key)) made.key.push_back(Literal::interned(name));
  set_callbacks(made, in);
  if (in.triton_folders != nullptr) set_triton_folders(made, in.triton_folders);
  return made;
}

const JitKernel& kernel_of(const nereid_jit_kernel* kernel) {
  return given("kernel", kernel).value;
}

}  // namespace

int64_t nereid_meta_number(nereid_meta* meta, const char* name) {
  constexpr int64_t safe_divisor = 1;
  if (meta == nullptr) return safe_divisor;
  try {
    return meta->value[&given("the name for nereid_meta_number", name)];
  } catch (...) {
    meta->failure = std::current_exception();
    return safe_divisor;
  }
}

nereid_status nereid_jit_kernel_create(const nereid_kernel_definition* definition,
                                       nereid_jit_kernel** kernel) {
  return create(kernel, [&] {
    return nereid_jit_kernel{JitKernel(definition_of(sized("definition", definition)))};
  });
}

void nereid_jit_kernel_destroy(nereid_jit_kernel* kernel) { delete kernel; }

nereid_status nereid_jit_kernel_launch(const nereid_jit_kernel* kernel, nereid_runtime* runtime,
                                       const nereid_kernel_call* call, nereid_stream stream) {
  return guard(
      [&] { ConvertedCall(call).of(kernel_of(kernel)).launch(runtime_of(runtime), stream); });
}

nereid_status nereid_jit_kernel_choice_for(const nereid_jit_kernel* kernel, nereid_runtime* runtime,
                                           const nereid_kernel_call* call, nereid_stream stream,
                                           nereid_choice* choice) {
  return guard([&] {
    nereid_choice& out = given("choice", choice);
    const Choice made =
        ConvertedCall(call).of(kernel_of(kernel)).choice(runtime_of(runtime), stream);
    out = {{}, static_cast<nereid_config_source>(made.source)};
    to_string(made.config).copy(out.config, sizeof(out.config) - 1);
  });
}

nereid_status nereid_jit_kernel_tune(const nereid_jit_kernel* kernel, nereid_runtime* runtime,
                                     const nereid_kernel_call* call, nereid_stream stream) {
  return guard(
      [&] { ConvertedCall(call).of(kernel_of(kernel)).tune(runtime_of(runtime), stream); });
}

nereid_status nereid_jit_kernel_prepare(const nereid_jit_kernel* kernel, nereid_runtime* runtime,
                                        const nereid_kernel_call* largest, nereid_stream stream) {
  return guard(
      [&] { ConvertedCall(largest).of(kernel_of(kernel)).prepare(runtime_of(runtime), stream); });
}
