// The input as a model's config.json.
#include "nereid/error.hpp"
#include "tests/fuzz/harness.hpp"
#include "tools/nereid/readers/model/layers.hpp"

namespace nereid::test {

void fuzz(std::string_view input) {
  try {
    const cli::ModelShape model = cli::parse_model(std::string(input), 1);
    expect(!model.layers.empty() && model.max_length > 0, "a model has layers and a length");
    for (const cli::LayerShape& layer : model.layers) {
      expect(layer.q_heads > 0 && layer.kv_heads > 0 && layer.head_dim > 0 && layer.value_dim > 0,
             "every size is positive");
      expect(layer.q_heads % layer.kv_heads == 0, "the query heads form whole groups");
      expect(!layer.rotary || layer.rotary->dim <= layer.head_dim, "rotary fits in a head");
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace nereid::test
