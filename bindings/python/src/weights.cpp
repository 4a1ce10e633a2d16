#include "bindings/python/src/weights.hpp"

#include <nanobind/stl/array.h>

#include <array>

namespace nereid::python {
namespace {

using FormatFields = std::array<int, sizeof(PackedFormat) / sizeof(int)>;

/// A call that converts a layer's tensors. It waits for the stream, so torch can never trace it.
class Conversion {
 public:
  Conversion(nb::handle runtime, nb::handle stream, const nb::tuple& tensors, Access access)
      : runtime_(runtime_from(runtime)) {
    importer_.choose_stream(stream);
    tensors_ = {importer_.import("qweight", tensors[0], access),
                importer_.import("qzeros", tensors[1], access),
                importer_.import("scales", tensors[2], access),
                importer_.import("g_idx", tensors[3], access)};
  }

  [[nodiscard]] PackedWeights import(const nb::tuple& weights, Access access) {
    return {importer_.import("the weights' data", weights[0], access), format_from(weights[1])};
  }

  auto run(const auto& work) {
    return run_at(importer_.place_for(runtime_),
                  [&](Stream stream) { return work(runtime_, tensors_, stream); });
  }

 private:
  Runtime& runtime_;
  TensorImporter importer_{Caller::dispatcher};
  GptqTensors tensors_;
};

FormatFields choose_format(nb::handle wrapper, nb::handle given_stream, const nb::tuple& given,
                           int bits, bool v2) {
  return std::bit_cast<FormatFields>(
      Conversion(wrapper, given_stream, given, Access::read)
          .run([&](Runtime& runtime, const GptqTensors& tensors, Stream stream) {
            return packed_format(runtime, tensors, {bits, v2}, stream);
          }));
}

/// What it writes has just been allocated.
template <bool Packs>
void convert_weights(nb::handle wrapper, nb::handle given_stream, const nb::tuple& given,
                     const nb::tuple& packed) {
  Conversion conversion(wrapper, given_stream, given, Packs ? Access::read : Access::fresh);
  const PackedWeights weights = conversion.import(packed, Packs ? Access::fresh : Access::read);
  conversion.run([&](Runtime& runtime, const GptqTensors& tensors, Stream stream) {
    if (Packs) return pack_weights(runtime, tensors, weights, stream);
    unpack_weights(runtime, weights, tensors, stream);
  });
}

}  // namespace

PackedFormat format_from(nb::handle numbers) {
  return std::bit_cast<PackedFormat>(convert<FormatFields>("format", numbers));
}

void define_weights(nb::module_& module) {
  const auto optional = nb::arg().none();
  module.def("packed_format", choose_format, optional, optional, nb::arg(), nb::arg(), nb::arg());
  module.def("packed_bytes", [](nb::handle format) { return packed_bytes(format_from(format)); });
  module.def("pack_weights", convert_weights<true>, optional, optional, nb::arg(), nb::arg());
  module.def("unpack_weights", convert_weights<false>, optional, optional, nb::arg(), nb::arg());
}

}  // namespace nereid::python
