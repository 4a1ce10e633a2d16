// A device keeps the TMA maps that it has made, and must never give one for another tensor.
#include "jit/gpu.hpp"
#include "tests/harness/fake_gpu.hpp"

namespace nereid::test {
namespace {

TEST_CASE("a kept TMA map is the one that a fresh device makes" *
          doctest::skip(!on_gpu() || needs_hopper().data)) {
  const Buffer memory(runtime(), Dtype::f16, {2048, 16, 2, 128});
  const Tensor all = memory.view();
  const Tensor first = all.slice(0, 0, 2);
  const auto device = jit::open_gpu(nullptr, {});
  const auto check = [&](const Tensor& tensor, const Box& box) {
    const TensorDescriptor wanted = jit::open_gpu(nullptr, {})->describe_for_tma(tensor, box);
    for (int time = 0; time < 2; ++time)
      CHECK(device->describe_for_tma(tensor, box).opaque == wanted.opaque);
  };
  const Box box = {1, 8, 1, 64};
  for (const Tensor& other : {all, first.slice(1, 0, 8), first.transpose(0, 2),
                              Tensor(all.data(), Dtype::i8, first.shape(), first.strides())}) {
    check(first, box);
    check(other, box);
  }
  check(first, box);
  check(first, {1, 16, 1, 64});
  for (int start = 0; start < 600; ++start) check(all.slice(0, start, start + 2), box);
}

TEST_CASE_FIXTURE(Sandbox, "on Blackwell, a TMA map of under 128 KiB has bit 85 cleared" *
                               doctest::test_suite("host")) {
  const auto cleared = [&](const std::string& capability) {
    const ProcessResult result =
        run("nereid_server", {"tensor-maps"}, with_fake_gpu({"FAKE_CAPABILITY=" + capability}));
    return result.output + result.errors;
  };
  CHECK(cleared("90") == "[][][][]");
  CHECK(cleared("100") == "[85][][][85]");
  CHECK(cleared("121") == "[85][][][85]");
}

}  // namespace
}  // namespace nereid::test
