#include "bindings/c/kernel_call.hpp"

#include "bindings/c/convert.hpp"
#include "jit/signature.hpp"

namespace nereid::c {
namespace {

KernelArgument argument_of(const nereid_argument& in) {
  switch (in.kind) {
    case NEREID_TENSOR:
      return {tensor_of("an argument", given("an argument's tensor", in.tensor)),
              {in.pads_with_nan, in.rounds_to_tf32}};
    case NEREID_POINTER:
      return in.pointer;
    case NEREID_INTEGER:
      return in.integer;
    case NEREID_NUMBER:
      return in.number;
    case NEREID_STRUCT:
      return KernelArgument(array("an argument's struct", static_cast<const std::byte*>(in.pointer),
                                  static_cast<std::int64_t>(in.bytes)));
    default:
      fail(ErrorCode::invalid_argument,
           "an argument needs a kind, such as NEREID_TENSOR, but has {}", in.kind);
  }
}

}  // namespace

ConvertedCall::ConvertedCall(const nereid_kernel_call* call) {
  const nereid_kernel_call& in = sized("call", call);
  const auto arguments =
      array("arguments", in.arguments, in.argument_count, jit::Signature::max_parameters);
  arguments_.reserve(arguments.size());
  for (const nereid_argument& argument : arguments) arguments_.push_back(argument_of(argument));
  for (const auto& [name, value, dtype] :
       array("constants", in.constants, in.constant_count, Key::capacity)) {
    const Literal lasting = Literal::interned(&given("a constant's name", name));
    constants_.emplace_back(lasting, dtype != 0 ? Constant(dtype_of(name, dtype)) : value);
  }
  config_ = value_of(in.config);
  if (in.grid != nullptr) grid_ = {in.grid->x, in.grid->y, in.grid->z};
  if (in.allocate_scratch != nullptr) {
    allocate_scratch_ = [allocate = in.allocate_scratch, data = in.scratch_data](
                            std::size_t bytes) { return allocate(data, bytes); };
  }
}

void ConvertedCall::launch(const TritonKernel& kernel, Stream stream) const {
  require(constants_.empty() && config_ == nullptr,
          "the folder of {} fixes its constants and its config, so a call can give neither",
          kernel.name());
  if (!grid_) fail(ErrorCode::invalid_argument, "a call of {} must give a grid", kernel.name());
  kernel.launch(*grid_, arguments_, stream, allocate_scratch_);
}

}  // namespace nereid::c
