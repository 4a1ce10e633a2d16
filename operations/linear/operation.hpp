// The kernels of quantized_linear, and their keys.
#pragma once

#include <vector>

#include "kernel_templates/linear/params.h"
#include "nereid/linear.hpp"
#include "operations/untuned.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& linear_kernel();
[[nodiscard]] Key key_of(const LinearArgs& args);
[[nodiscard]] std::vector<Key> reachable_keys(const LinearShape& shape, const Limits& limits);
/// operations/trials/ defines it.
[[nodiscard]] std::unique_ptr<Trial> linear_trial(Runtime& runtime, const Key& key, Stream stream);

[[nodiscard]] kernel::ChunkFormat chunk_format_of(const Key& key);
/// The stages that a block's shared memory holds.
[[nodiscard]] int fitting_stages(const kernel::LinearTile& tile, const Chip& chip);
[[nodiscard]] std::vector<Estimate> linear_estimates(const Key& key, const Chip& chip,
                                                     const Occupancy& occupancy);

[[nodiscard]] Untuned weight_packer(int bits);
[[nodiscard]] Untuned weight_unpacker(int bits);
[[nodiscard]] Untuned weight_dequantizer(int bits, Dtype dtype);
/// Copies x to the workspace.
[[nodiscard]] Untuned input_gatherer(int inputs, bool has_plain_rows);
[[nodiscard]] std::vector<Untuned> untuned_kernels_of(const LinearShape& shape);

}  // namespace nereid
