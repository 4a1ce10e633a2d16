#include <xxhash.h>

#include <algorithm>
#include <set>

#include "jit/kernel_spec.hpp"
#include "operations/attention/shape_class.hpp"

namespace nereid {
namespace {

void check_parameters(std::span<const ScoreFunction::Parameter> parameters) {
  require(parameters.size() <= kernel::max_function_tensors,
          "a score function takes {} tensors at most, not {}", kernel::max_function_tensors,
          parameters.size());
  std::set<std::string_view> taken = {"batch",   "head", "query", "key",     "position",
                                      "queries", "keys", "score", "tensors_"};
  for (const auto& [name, dtype, rank] : parameters) {
    jit::check_identifier(name);
    require(taken.insert(name).second,
            "a score function's tensor cannot be named '{}', as that name is taken", name);
    require(rank >= 1 && rank <= 4, "a score function's tensor has 1 to 4 axes, but {} has {}",
            name, rank);
  }
}

std::string generate(const ScoreFunction::Source& source) {
  std::string readers;
  for (int index = 0; const auto& [name, dtype, rank] : source.tensors) {
    readers += fmt::format("[[maybe_unused]] const TensorReader<hw::{}, {}> {}{{tensors_[{}]}};\n",
                           dtype, rank, name, index++);
  }
  // A compile error then names the text and the line in it.
  const auto member = [&](std::string_view signature, std::string_view name,
                          const std::string& body, std::string_view otherwise) {
    return fmt::format("NEREID_DEVICE {} const {{\n{}#line 1 \"ScoreFunction::{}\"\n{}\n}}\n",
                       signature, readers, name, body.empty() ? otherwise : body);
  };
  return fmt::format(
      "#include \"kernel_templates/attention/core/score_function.cuh\"\n"
      "namespace nereid::user {{\n"
      "template <> struct Function<true> : Query {{\n"
      "static constexpr bool has_range = {};\n"
      "static constexpr bool has_score = {};\n{}{}{}}};\n}}\n",
      !source.range.empty(), !source.score.empty(),
      member("KeyRange range()", "range", source.range, "return {0, keys};"),
      member("bool mask(int head, int key)", "mask", source.mask, "return true;"),
      member("float score(int head, int key, float score)", "score", source.score,
             "return score;"));
}

}  // namespace

ScoreFunction::ScoreFunction(Source source) {
  check_parameters(source.tensors);
  for (const std::string* body : {&source.range, &source.mask, &source.score}) {
    require(body->empty() || body->find("return") != std::string::npos,
            "'{}' must be the body of a function, with a return", *body);
  }
  const auto state = std::make_shared<State>();
  state->has_range = !source.range.empty();
  const std::string text = generate(source);
  state->parameters = std::move(source.tensors);
  state->headers = {{"ScoreFunction", text}};
  state->fingerprint = static_cast<std::int64_t>(XXH3_64bits(text.data(), text.size()) >> 1 | 1);
  state_ = state;
}

}  // namespace nereid
