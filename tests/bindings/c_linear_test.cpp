#include "operations/trials/linear.hpp"
#include "tests/bindings/c_support.hpp"

namespace nereid::test {
namespace {

nereid_tensor c_tensor(const Tensor& dense) {
  nereid_tensor tensor{};
  tensor.data = dense.data();
  tensor.dtype = static_cast<int>(dense.dtype()) + 1;
  tensor.rank = dense.rank();
  std::ranges::copy(dense.shape(), tensor.shape);
  return tensor;
}

TEST_CASE("C: weights are packed, multiplied and unpacked") {
  Workspace workspace(runtime());
  const auto owner = c_runtime();
  const GptqTensors given = random_gptq(workspace, {256, 64, 4, 128, false, true});
  nereid_gptq_tensors tensors = {c_tensor(given.qweight), c_tensor(given.qzeros),
                                 c_tensor(given.scales), c_tensor(given.g_idx)};
  auto args = blank<nereid_linear_args>();
  nereid_packed_format& format = args.weights.format;
  check_status(nereid_packed_format_of(owner.get(), &tensors, 3, false, nullptr, &format),
               NEREID_UNSUPPORTED, "3 bits");
  ok(nereid_packed_format_of(owner.get(), &tensors, 4, true, nullptr, &format));
  CHECK((format.inputs == 256 && format.outputs == 64 && format.reordered == 1));
  std::size_t bytes = 0;
  ok(nereid_packed_bytes(&format, &bytes));
  args.weights.data = c_tensor(workspace.poisoned(Dtype::i8, {static_cast<std::int64_t>(bytes)}));
  ok(nereid_pack_weights(owner.get(), &tensors, &args.weights, nullptr));

  const nereid_linear_shape shape = {sizeof shape, NEREID_F16, format, false};
  const nereid_limits limits = {sizeof limits, 1, 2};
  ok(nereid_prepare_linear(owner.get(), &shape, &limits, nullptr));
  const Tensor x = workspace.normal(Dtype::f16, {2, 256});
  const Tensor bias = workspace.normal(Dtype::f16, {64});
  const Tensor out = workspace.poisoned(Dtype::f16, {2, 64});
  args.x = c_tensor(x);
  args.bias = c_tensor(bias);
  args.out = c_tensor(out);
  args.workspace = c_tensor(workspace.poisoned(Dtype::f16, {2, format.depth}));
  ok(nereid_quantized_linear(owner.get(), &args, nullptr));
  check_accuracy(LinearReference(workspace, given, {4, true}, x, bias).compare(workspace, out));

  const Tensor dense = workspace.poisoned(Dtype::f16, {256, 64});
  const nereid_tensor c_dense = c_tensor(dense);
  ok(nereid_dequantize_weights(owner.get(), &args.weights, &c_dense, nullptr));
  CHECK(workspace.download(dense).count_nans() == 0);
  const Tensor qweight = workspace.poisoned(Dtype::i32, {32, 64});
  tensors.qweight = c_tensor(qweight);
  ok(nereid_unpack_weights(owner.get(), &args.weights, &tensors, nullptr));
  CHECK(workspace.download(qweight).values() == workspace.download(given.qweight).values());

  check_invalid(nereid_pack_weights(owner.get(), nullptr, &args.weights, nullptr), "NULL");
  check_invalid(nereid_dequantize_weights(owner.get(), nullptr, &c_dense, nullptr), "NULL");
  check_invalid(nereid_packed_bytes(&format, nullptr), "NULL");
}

}  // namespace
}  // namespace nereid::test
