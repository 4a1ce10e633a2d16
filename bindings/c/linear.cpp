// Quantized linear layers.
#include "nereid/linear.hpp"

#include <bit>

#include "bindings/c/convert.hpp"

using namespace nereid;
using namespace nereid::c;

namespace {

GptqTensors tensors_of(const nereid_gptq_tensors* tensors) {
  const nereid_gptq_tensors& in = given("tensors", tensors);
  return {tensor_of("qweight", in.qweight), tensor_of("qzeros", in.qzeros),
          tensor_of("scales", in.scales), tensor_of("g_idx", in.g_idx)};
}

PackedWeights weights_of(const nereid_packed_weights* weights) {
  const nereid_packed_weights& in = given("weights", weights);
  return {tensor_of("the weights' data", in.data), std::bit_cast<PackedFormat>(in.format)};
}

}  // namespace

nereid_status nereid_packed_format_of(nereid_runtime* runtime, const nereid_gptq_tensors* tensors,
                                      int32_t bits, bool v2, nereid_stream stream,
                                      nereid_packed_format* format) {
  return guard([&] {
    nereid_packed_format& result = given("format", format);
    result = std::bit_cast<nereid_packed_format>(
        packed_format(runtime_of(runtime), tensors_of(tensors), {bits, v2}, stream));
  });
}

nereid_status nereid_packed_bytes(const nereid_packed_format* format, size_t* bytes) {
  return guard([&] {
    size_t& result = given("bytes", bytes);
    result = packed_bytes(std::bit_cast<PackedFormat>(given("format", format)));
  });
}

nereid_status nereid_pack_weights(nereid_runtime* runtime, const nereid_gptq_tensors* tensors,
                                  const nereid_packed_weights* weights, nereid_stream stream) {
  return guard(
      [&] { pack_weights(runtime_of(runtime), tensors_of(tensors), weights_of(weights), stream); });
}

nereid_status nereid_unpack_weights(nereid_runtime* runtime, const nereid_packed_weights* weights,
                                    const nereid_gptq_tensors* tensors, nereid_stream stream) {
  return guard([&] {
    unpack_weights(runtime_of(runtime), weights_of(weights), tensors_of(tensors), stream);
  });
}

nereid_status nereid_dequantize_weights(nereid_runtime* runtime,
                                        const nereid_packed_weights* weights,
                                        const nereid_tensor* dense, nereid_stream stream) {
  return guard([&] {
    dequantize_weights(runtime_of(runtime), weights_of(weights),
                       tensor_of("dense", given("dense", dense)), stream);
  });
}

nereid_status nereid_quantized_linear(nereid_runtime* runtime, const nereid_linear_args* args,
                                      nereid_stream stream) {
  return guard([&] {
    const nereid_linear_args& in = sized("args", args);
    quantized_linear(runtime_of(runtime),
                     {.x = tensor_of("x", in.x),
                      .weights = weights_of(&in.weights),
                      .out = tensor_of("out", in.out),
                      .bias = tensor_of("bias", in.bias),
                      .workspace = tensor_of("workspace", in.workspace),
                      .config = value_of(in.config)},
                     stream);
  });
}

nereid_status nereid_prepare_linear(nereid_runtime* runtime, const nereid_linear_shape* shape,
                                    const nereid_limits* limits, nereid_stream stream) {
  return guard([&] {
    const nereid_linear_shape& in = sized("shape", shape);
    prepare(runtime_of(runtime),
            LinearShape{dtype_of("the shape", in.dtype), std::bit_cast<PackedFormat>(in.format),
                        in.strided},
            limits_of(limits), stream);
  });
}
