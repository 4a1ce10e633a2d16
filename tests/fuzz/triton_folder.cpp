// The input as the .json, the .ttir and the .cubin of one of Triton's folders.
#include "jit/triton_cache.hpp"
#include "nereid/error.hpp"
#include "support/files.hpp"
#include "tests/fuzz/harness.hpp"

namespace nereid::test {
namespace {

void pack_zeros(const jit::Signature& signature) {
  using Kind = jit::Signature::Type::Kind;
  static constexpr std::array<std::byte, 1 << 16> struct_bytes{};  // No cubin takes a larger one.
  std::vector<KernelArgument> zeros;
  for (std::size_t index = 0; index < signature.parameters().size(); ++index) {
    const jit::Signature::Type& type = signature.type(index);
    if (type.kind == Kind::structure) {
      zeros.emplace_back(KernelArgument::Bytes(struct_bytes).first(type.bytes));
    } else {
      zeros.push_back(type.kind == Kind::pointer ? KernelArgument(Tensor()) : KernelArgument(0));
    }
  }
  jit::PackedArguments packed;
  signature.pack(zeros, {}, packed);
  packed.add(0);  // The two that Triton adds.
  packed.add(0);
}

}  // namespace

void fuzz(std::string_view input) {
  static const ScratchDirectory folder;
  std::vector<std::string_view> parts = parts_of(input);
  parts.resize(3);
  write_file(folder.path() / "kernel.json", parts[0]);
  write_file(folder.path() / "kernel.ttir", parts[1]);
  write_file(folder.path() / "kernel.cubin", parts[2]);
  std::optional<jit::TritonEntry> entry;
  try {
    entry = jit::TritonEntry::read(folder.path());
  } catch (const Error&) {
    return;
  }
  expect(entry->spec.threads >= 32 && entry->spec.threads <= 1024, "a block has 1 to 32 warps");
  pack_zeros(entry->signature);
}

}  // namespace nereid::test
