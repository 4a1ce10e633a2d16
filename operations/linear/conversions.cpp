// Between GPTQ's tensors, packed weights and a dense matrix.
#include <algorithm>

#include "autotune/runtime_state.hpp"
#include "operations/arguments.hpp"
#include "operations/linear/format.hpp"
#include "operations/linear/operation.hpp"

namespace nereid {
namespace {

jit::Device& device_of(Runtime& runtime, Stream stream) {
  jit::Device& device = *runtime.state().dispatcher(stream).device();
  require_supported(!device.is_capturing(stream),
                    "weights cannot be packed or unpacked while a graph is captured");
  return device;
}

void check_shapes(const GptqTensors& tensors, const PackedFormat& format) {
  const auto check = [](std::string_view name, const Tensor& tensor, Dtype dtype,
                        std::string_view axes, Argument::Sizes sizes) {
    Argument(name, tensor).has_shape(axes, sizes).has_dtype({dtype}).has_contiguous_rows();
  };
  const int per_word = 32 / format.bits;
  check("g_idx", tensors.g_idx, Dtype::i32, "[inputs]", {format.inputs});
  check("scales", tensors.scales, Dtype::f16, "[groups, outputs]", {format.groups, format.outputs});
  check("qweight", tensors.qweight, Dtype::i32, "[inputs * bits / 32, outputs]",
        {format.inputs / per_word, format.outputs});
  check("qzeros", tensors.qzeros, Dtype::i32, "[groups, outputs * bits / 32]",
        {format.groups, format.outputs / per_word});
}

void check_apart(const GptqTensors& tensors, const PackedWeights& weights) {
  for (const Tensor& each : {tensors.qweight, tensors.qzeros, tensors.scales, tensors.g_idx})
    Output("the packed weights", weights.data).is_apart_from("a GPTQ tensor", each);
}

template <class T>
kernel::Matrix<T> matrix_of(const Tensor& tensor) {
  return {static_cast<T*>(tensor.data()), tensor.stride(0)};
}

/// Of `rows` rows of `columns` each.
std::vector<int> download(jit::Device& device, kernel::Matrix<const int> from, std::int64_t rows,
                          std::int64_t columns, Stream stream) {
  std::vector<int> words(rows * columns);
  for (std::int64_t row = 0; row < rows && columns != 0; ++row)
    device.copy(&words[row * columns], &from.at(row, 0), columns * sizeof(int), stream);
  device.synchronize(stream);
  return words;
}

int common_zero_of(std::span<const int> qzeros, int bits) {
  const hw::u32 mask = (1U << bits) - 1;
  const hw::u32 first = qzeros.empty() ? 0 : qzeros.front() & mask;
  const auto word = static_cast<int>(first * (~0U / mask));
  return std::ranges::count(qzeros, word) == std::ssize(qzeros) ? static_cast<int>(first) : -1;
}

Packing packing_of(jit::Device& device, const GptqTensors& tensors, const GptqSettings& settings,
                   Stream stream) {
  const auto& [qweight, qzeros, scales, g_idx] = tensors;
  Argument("g_idx", g_idx).has_shape("[inputs]", {any_size});
  Argument("scales", scales).has_shape("[groups, outputs]", {any_size, any_size});
  check_linear_sizes(g_idx.size(0), scales.size(1), settings.bits);
  PackedFormat format = {.inputs = static_cast<int>(g_idx.size(0)),
                         .outputs = static_cast<int>(scales.size(1)),
                         .bits = settings.bits,
                         .groups = static_cast<int>(scales.size(0)),
                         .zero_offset = settings.v2 ? 0 : 1};
  check_shapes(tensors, format);
  format.common_zero = common_zero_of(
      download(device, matrix_of<const int>(qzeros), qzeros.size(0), qzeros.size(1), stream),
      format.bits);
  return choose_packing(format,
                        download(device, matrix_of<const int>(g_idx), 1, format.inputs, stream));
}

kernel::ConversionParams params_of(const PackedWeights& weights, const GptqTensors& tensors = {}) {
  return {.layout = layout_of(weights),
          .packed = static_cast<hw::u8*>(weights.data.data()),
          .inputs = weights.format.inputs,
          .zero_offset = weights.format.zero_offset,
          .common_zero = static_cast<hw::u32>(weights.format.common_zero),
          .qweight = matrix_of<hw::u32>(tensors.qweight),
          .qzeros = matrix_of<hw::u32>(tensors.qzeros),
          .scales = matrix_of<hw::u16>(tensors.scales),
          .depths = nullptr,
          .dense = {}};
}

void launch(Runtime& runtime, const Untuned& converter, const Grid& grid,
            const kernel::ConversionParams& params, Stream stream) {
  converter.kernel.select(runtime, converter.key, nullptr, stream)
      .launch(grid, {by_value(params)}, stream);
}

}  // namespace

PackedFormat packed_format(Runtime& runtime, const GptqTensors& tensors,
                           const GptqSettings& settings, Stream stream) {
  return packing_of(device_of(runtime, stream), tensors, settings, stream).format;
}

void pack_weights(Runtime& runtime, const GptqTensors& tensors, const PackedWeights& weights,
                  Stream stream) {
  const kernel::ConversionParams params = params_of(weights, tensors);
  const kernel::PackedLayout& layout = params.layout;
  jit::Device& device = device_of(runtime, stream);
  const auto [format, order, groups] =
      packing_of(device, tensors, {weights.format.bits, weights.format.zero_offset == 0}, stream);
  require(format == weights.format, "the format is not what packed_format gives for these tensors");
  check_apart(tensors, weights);

  device.fill(params.packed, 0, layout.order_offset(), stream);
  std::vector<int> tables = order;
  tables.insert(tables.end(), groups.begin(), groups.end());
  device.copy(params.packed + layout.order_offset(), tables.data(), tables.size() * sizeof(int),
              stream);
  device.synchronize(stream);
  launch(runtime, weight_packer(format.bits), {layout.chunks(), layout.strips()}, params, stream);
  device.synchronize(stream);
}

void unpack_weights(Runtime& runtime, const PackedWeights& weights, const GptqTensors& tensors,
                    Stream stream) {
  kernel::ConversionParams params = params_of(weights, tensors);
  const kernel::PackedLayout& layout = params.layout;
  const PackedFormat& format = weights.format;
  check_shapes(tensors, format);
  check_apart(tensors, weights);
  jit::Device& device = device_of(runtime, stream);
  const auto table = [&](std::int64_t offset, int count) {
    return download(device, {reinterpret_cast<const int*>(params.packed + offset), 0}, 1, count,
                    stream);
  };
  const std::vector<int> groups = table(layout.groups_offset(), layout.groups());
  const std::vector<int> order = table(layout.order_offset(), layout.has_order ? layout.depth : 0);

  std::vector<int> g_idx(format.inputs);
  std::vector<int> depths(format.inputs + format.groups);
  for (int depth = layout.depth - 1; depth >= 0; --depth) {
    const int input = layout.has_order ? order[depth] : depth;
    const int group = groups[depth / format.group_size];
    require(input < format.inputs && group >= 0 && group < format.groups,
            "the weights' data is not what pack_weights wrote");
    depths[format.inputs + group] = depth;
    if (input < 0) continue;
    depths[input] = depth;
    g_idx[input] = group;
  }
  const auto memory = device.allocate(depths.size() * sizeof(int), jit::Placement::device);
  device.copy(memory.get(), depths.data(), depths.size() * sizeof(int), stream);
  device.copy(tensors.g_idx.data(), g_idx.data(), g_idx.size() * sizeof(int), stream);
  device.synchronize(stream);
  params.depths = static_cast<const int*>(memory.get());
  launch(
      runtime, weight_unpacker(format.bits),
      {tensors.qweight.size(0) + format.groups, cdiv(format.outputs, kernel::conversion_threads)},
      params, stream);
  device.synchronize(stream);
}

void dequantize_weights(Runtime& runtime, const PackedWeights& weights, const Tensor& dense,
                        Stream stream) {
  kernel::ConversionParams params = params_of(weights);
  const PackedFormat& format = weights.format;
  Argument("dense", dense)
      .has_shape("[inputs, outputs]", {format.inputs, format.outputs})
      .has_dtype({Dtype::f16, Dtype::bf16})
      .has_contiguous_rows();
  Output("dense", dense).is_apart_from("the packed weights", weights.data);
  params.dense = matrix_of<hw::u16>(dense);
  launch(runtime, weight_dequantizer(format.bits, dense.dtype()),
         {format.depth / kernel::step_depth, cdiv(format.outputs, kernel::conversion_threads)},
         params, stream);
}

}  // namespace nereid
