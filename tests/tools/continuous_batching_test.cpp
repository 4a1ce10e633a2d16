// The example program, against each request on its own in contiguous memory.
#include <regex>

#include <fmt/format.h>

#include "examples/toy_model.hpp"
#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

using example::model;

/// The last layer's output, [tokens, q_heads, head_dim].
HostTensor attend_alone(int request) {
  const int length = example::requests[request].length;
  std::vector<double> values;
  std::vector<double> positions;
  for (int position = 0; position < length; ++position) {
    example::project(values, example::layers - 1, request, position);
    positions.push_back(position);
  }
  Workspace workspace(runtime());
  const Tensor qkv =
      workspace.filled(model.dtype, {1, length, example::qkv_heads, model.head_dim}, values);
  const FlashArgs args{
      .q = qkv.slice(2, 0, model.q_heads),
      .k = qkv.slice(2, model.q_heads, model.q_heads + model.kv_heads),
      .v = qkv.slice(2, model.q_heads + model.kv_heads, example::qkv_heads),
      .out = workspace.poisoned(model.dtype, {1, length, model.q_heads, model.head_dim}),
      .causal = true};
  rope(runtime(),
       {.q = args.q, .k = args.k, .positions = workspace.filled(Dtype::i32, {length}, positions)});
  flash_attention(runtime(), args);
  return workspace.download(args.out.select(0, 0));
}

TEST_CASE("continuous batching: every request gets what flash attention gives it alone") {
  const ProcessResult result = Sandbox().run("nereid_continuous_batching", {});
  REQUIRE_MESSAGE(result.status == 0, result.errors);
  check_words(result.output, {"32 of 32 pages are free"});
  for (int request = 0; request < std::ssize(example::requests); ++request) {
    const HostTensor wanted = attend_alone(request);
    const std::regex line(fmt::format(R"(request {} has (\d+) tokens.* in (\S+))", request));
    int length = 0;
    for (std::sregex_iterator at(result.output.begin(), result.output.end(), line), end; at != end;
         ++at) {
      CAPTURE(at->str());
      length = std::stoi(at->str(1));
      const double exact = wanted.at({length - 1, model.q_heads - 1, model.head_dim - 1});
      constexpr double two_roundings = 0x1p-9;  // Of values up to 2, in f16.
      CHECK(std::abs(std::stod(at->str(2)) - exact) <= two_roundings);
    }
    CHECK(length == example::requests[request].length);
  }
}

}  // namespace
}  // namespace nereid::test
