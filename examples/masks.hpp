// Two masks as score functions. Each says which range of keys a query sees, so tiles outside it are
// skipped. Make one once, and pass it in `Scoring::function`.
#pragma once

#include <nereid/nereid.hpp>

namespace example {

/// Several documents share a row, and a token sees only its own. Add `causal` for a decoder.
/// Takes `document` [batch, tokens], each token's document, and `starts` [batch, documents + 1].
inline nereid::ScoreFunction document_mask() {
  return nereid::ScoreFunction({
      .range = R"(
        const int own = document(batch, position);
        return {starts(batch, own), starts(batch, own + 1)};
      )",
      .tensors = {{"document", nereid::Dtype::i32, 2}, {"starts", nereid::Dtype::i32, 2}},
  });
}

/// Every token sees the whole prefix, and the rest is causal. Takes `prefix` [batch], its length.
inline nereid::ScoreFunction prefix_lm_mask() {
  return nereid::ScoreFunction({
      .range = "return {0, max(prefix(batch), position + 1)};",
      .tensors = {{"prefix", nereid::Dtype::i32, 1}},
  });
}

}  // namespace example
