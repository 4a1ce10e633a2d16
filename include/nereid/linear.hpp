// A linear layer with GPTQ's quantized weights.
#pragma once

#include <cstddef>

#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

/// A layer as a checkpoint has it, with K inputs, N outputs and G groups. Rows are contiguous.
/// Weight (k, n) is `scales[g, n] * (code[k, n] - zero[g, n])`, where g is `g_idx[k]`.
struct GptqTensors {
  Tensor qweight{};  ///< [K * bits / 32, N], i32: codes, the first in the lowest bits.
  Tensor qzeros{};   ///< [G, N * bits / 32], i32: zero points, less one unless `v2`.
  Tensor scales{};   ///< [G, N], f16.
  Tensor g_idx{};    ///< [K], i32, in any order.
};

struct GptqSettings {
  int bits = 4;     ///< 2, 4 or 8.
  bool v2 = false;  ///< The checkpoint's format is `gptq_v2`.
};

/// How one layer's weights are packed. It holds for this version of Nereid, on any GPU.
struct PackedFormat {
  int inputs = 0;
  int outputs = 0;
  int bits = 0;
  int groups = 0;       ///< The checkpoint's.
  int group_size = 0;   ///< Of the packing, in which a larger group is several.
  int depth = 0;        ///< The inputs, with the padding of uneven groups.
  int reordered = 0;    ///< 1 if packing moves or pads inputs, so that calls need a workspace.
  int common_zero = 0;  ///< The stored zero point, or -1 if they differ.
  int zero_offset = 0;  ///< Added to a stored zero point.

  bool operator==(const PackedFormat&) const = default;
};

struct PackedWeights {
  Tensor data{};  ///< [packed_bytes(format)], i8, aligned to 16 bytes.
  PackedFormat format{};
};

/// Checks the tensors, and chooses their packing. This and the next two wait for the stream.
[[nodiscard]] NEREID_API PackedFormat packed_format(Runtime& runtime, const GptqTensors& tensors,
                                                    const GptqSettings& settings = {},
                                                    Stream stream = nullptr);
/// Fills `weights.data`. The tensors are not needed afterwards.
NEREID_API void pack_weights(Runtime& runtime, const GptqTensors& tensors,
                             const PackedWeights& weights, Stream stream = nullptr);
/// Writes the tensors that were packed, bit for bit.
NEREID_API void unpack_weights(Runtime& runtime, const PackedWeights& weights,
                               const GptqTensors& tensors, Stream stream = nullptr);

[[nodiscard]] NEREID_API std::size_t packed_bytes(const PackedFormat& format);

/// Writes the weights to `dense`, [K, N] in f16 or bf16.
NEREID_API void dequantize_weights(Runtime& runtime, const PackedWeights& weights,
                                   const Tensor& dense, Stream stream = nullptr);

struct LinearArgs {
  Tensor x{};  ///< [rows, K], f16 or bf16.
  PackedWeights weights{};
  Tensor out{};   ///< [rows, N], of x's dtype, with contiguous rows that are aligned to 4 bytes.
  Tensor bias{};  ///< [N], f16 or bf16. Optional.
  /// [rows, format.depth], dense, of x's dtype. Only for a call that `needs_workspace`.
  Tensor workspace{};
  const Config* config = nullptr;
};

/// True if the weights are reordered, or x's rows are not contiguous and aligned to 16 bytes.
[[nodiscard]] NEREID_API bool needs_workspace(const LinearArgs& args);

/// out = x W + bias.
NEREID_API void quantized_linear(Runtime& runtime, const LinearArgs& args, Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(Runtime& runtime, const LinearArgs& args,
                                           Stream stream = nullptr);

struct LinearShape {
  Dtype dtype = Dtype::f16;
  PackedFormat format{};
  bool strided = false;  ///< x's rows may be misaligned or not contiguous.
};

/// Loads every kernel that calls of this shape can need. Returns 0, as there is no plan.
NEREID_API std::size_t prepare(Runtime& runtime, const LinearShape& shape,
                               const Limits& limits = {}, Stream stream = nullptr);

}  // namespace nereid
