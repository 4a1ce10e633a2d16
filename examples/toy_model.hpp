// What stands in for a model and its users in continuous_batching.cpp.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include <nereid/nereid.hpp>

namespace example {

constexpr nereid::PagedShape model{.dtype = nereid::Dtype::f16,
                                   .q_heads = 4,
                                   .kv_heads = 2,
                                   .head_dim = 64,
                                   .shared_prefixes = true,
                                   .ragged = true};
constexpr int layers = 2;
constexpr int qkv_heads = model.q_heads + 2 * model.kv_heads;

/// Every request starts with the same tokens.
constexpr int system_prompt = 70;

struct Request {
  int arrival;  ///< The step.
  int prompt;   ///< Tokens, with the system prompt.
  int length;   ///< When it finishes.
};

constexpr std::array<Request, 4> requests = {
    {{0, 75, 79}, {0, 111, 113}, {2, 71, 76}, {5, 90, 92}}};

/// Adds one token's QKV projection, [qkv_heads, head_dim].
inline void project(std::vector<double>& qkv, int layer, int request, int position) {
  const int token = position < system_prompt ? position : 1000 * request + position;
  for (int i = 1; i <= qkv_heads * model.head_dim; ++i) {
    qkv.push_back(2 * std::sin(static_cast<double>(token + i) * (i + layer)));
  }
}

}  // namespace example
