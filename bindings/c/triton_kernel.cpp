#include "bindings/c/convert.hpp"
#include "bindings/c/kernel_call.hpp"

using namespace nereid;
using namespace nereid::c;

struct nereid_triton_kernel {  // NOLINT(readability-identifier-naming): this is C's name.
  TritonKernel value;
  std::vector<nereid_parameter> parameters{};  // They point into `value`.
};

nereid_status nereid_triton_kernel_create(nereid_runtime* runtime, const char* folder,
                                          nereid_stream stream, nereid_triton_kernel** kernel) {
  return create(kernel, [&] {
    nereid_triton_kernel made{{runtime_of(runtime), &given("folder", folder), stream}};
    for (const auto& [name, type, multiple_of] : made.value.parameters())
      made.parameters.push_back({name.c_str(), type.c_str(), multiple_of});
    return made;
  });
}

void nereid_triton_kernel_destroy(nereid_triton_kernel* kernel) { delete kernel; }

nereid_status nereid_triton_kernel_parameters(const nereid_triton_kernel* kernel,
                                              const nereid_parameter** parameters, int32_t* count) {
  return guard([&] {
    const std::vector<nereid_parameter>& all = given("kernel", kernel).parameters;
    given("parameters", parameters) = all.data();
    given("count", count) = static_cast<int32_t>(all.size());
  });
}

nereid_status nereid_triton_kernel_launch(const nereid_triton_kernel* kernel,
                                          const nereid_kernel_call* call, nereid_stream stream) {
  return guard([&] { ConvertedCall(call).launch(given("kernel", kernel).value, stream); });
}
