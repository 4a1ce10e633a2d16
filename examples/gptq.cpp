// GPTQ-for-LLaMa's attention layer: a fused 4-bit QKV projection, rotary, the cache, attention and
// a 4-bit output projection. With no GPU, set NEREID_INTERPRET=1.
#include <cmath>
#include <iostream>
#include <random>

#include "llama_layer.hpp"
#include "toy_engine.hpp"

namespace {

using nereid::Buffer;
using nereid::Dtype;

/// From `value(index)`, in row-major order.
Buffer filled(nereid::Runtime& runtime, Dtype dtype, const std::vector<std::int64_t>& shape,
              const auto& value) {
  Buffer buffer(runtime, dtype, shape);
  std::vector<double> values(buffer.view().elements());
  for (int index = 0; double& each : values) each = value(index++);
  buffer.write(values);
  return buffer;
}

/// It keeps only the packed weights.
class Projection {
 public:
  Projection(nereid::Runtime& runtime, const nereid::GptqTensors& tensors)
      : runtime_(runtime),
        format_(packed_format(runtime, tensors, {.bits = 4})),
        data_(runtime, Dtype::i8, {static_cast<std::int64_t>(packed_bytes(format_))}) {
    pack_weights(runtime, tensors, {data_.view(), format_});
  }

  void forward(const nereid::Tensor& x, const nereid::Tensor& out) const {
    quantized_linear(runtime_, {.x = x, .weights = {data_.view(), format_}, .out = out});
  }

 private:
  nereid::Runtime& runtime_;
  nereid::PackedFormat format_;
  Buffer data_;
};

/// Random numbers stand in for a checkpoint's tensors: symmetric, in groups of 128.
Projection load(nereid::Runtime& runtime, int inputs, int outputs) {
  std::mt19937 random;
  const int groups = inputs / 128;
  const Buffer qweight = filled(runtime, Dtype::i32, {inputs / 8, outputs},
                                [&](int) { return static_cast<int>(random()); });
  const Buffer qzeros =
      filled(runtime, Dtype::i32, {groups, outputs / 8}, [](int) { return 0x77777777; });
  const Buffer scales = filled(runtime, Dtype::f16, {groups, outputs}, [](int) { return 0.01; });
  const Buffer g_idx = filled(runtime, Dtype::i32, {inputs}, [](int input) { return input / 128; });
  return {runtime, {qweight.view(), qzeros.view(), scales.view(), g_idx.view()}};
}

}  // namespace

int main() try {
  constexpr nereid::PagedShape shape{
      .dtype = Dtype::bf16, .q_heads = 8, .kv_heads = 2, .head_dim = 128};
  constexpr int heads = shape.q_heads + 2 * shape.kv_heads;
  constexpr int hidden = shape.q_heads * shape.head_dim;
  constexpr int fused = heads * shape.head_dim;
  const nereid::Limits limits{.max_batch = 2, .max_length = 64};
  nereid::Runtime runtime;
  example::ToyEngine engine(runtime, shape, limits);
  example::LlamaLayer attention(runtime, shape, engine.cache(), limits);
  const Projection qkv_proj = load(runtime, hidden, fused);
  const Projection o_proj = load(runtime, hidden, hidden);

  for (const int tokens : {4, 1, 1}) {
    const std::int64_t rows = limits.max_batch * tokens;
    const Buffer x = filled(runtime, shape.dtype, {rows, hidden},
                            [&](int index) { return std::sin(index * tokens); });
    const Buffer qkv(runtime, shape.dtype, {rows, fused});
    const Buffer out(runtime, shape.dtype, {rows, hidden});

    qkv_proj.forward(x.view(), qkv.view());
    const example::Step step =
        engine.schedule({qkv.view().data(), shape.dtype, {rows, heads, shape.head_dim}});
    attention.forward(step);
    o_proj.forward({step.out.data(), shape.dtype, {rows, hidden}}, out.view());
    std::cout << tokens << " new tokens: the output ends in " << out.read().back() << '\n';
  }
  attention.plan().check();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
