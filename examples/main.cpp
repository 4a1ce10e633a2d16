// Prefills two prompts, then decodes four tokens. With no GPU, set NEREID_INTERPRET=1.
#include <algorithm>
#include <iostream>
#include <random>

#include "llama_layer.hpp"
#include "toy_engine.hpp"

int main() try {
  const nereid::PagedShape shape{
      .dtype = nereid::Dtype::bf16, .q_heads = 8, .kv_heads = 2, .head_dim = 128};
  const nereid::Limits limits{.max_batch = 2, .max_length = 64};
  nereid::Runtime runtime;
  example::ToyEngine engine(runtime, shape, limits);
  example::LlamaLayer layer(runtime, shape, engine.cache(), limits);

  std::mt19937 random;
  for (const int tokens : {40, 1, 1, 1, 1}) {
    // Random numbers stand in for the QKV projection.
    nereid::Buffer qkv(
        runtime, shape.dtype,
        {limits.max_batch * tokens, shape.q_heads + 2 * shape.kv_heads, shape.head_dim});
    std::vector<double> values(qkv.view().elements());
    std::ranges::generate(values, [&] { return std::normal_distribution()(random); });
    qkv.write(values);

    layer.forward(engine.schedule(qkv.view()));
    std::cout << tokens << " new tokens: the output ends in " << engine.output().back() << '\n';
  }
  layer.plan().check();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
