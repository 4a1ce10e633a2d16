// Describes attention's tensors for TMA.
#pragma once

#include <cstdint>
#include <new>

#include "kernel_templates/hw/types.h"
#include "nereid/selection.hpp"
#include "support/fail.hpp"

namespace nereid {

/// It makes the map in place, which saves copying it.
inline void write_map(hw::TensorMap& map, const Selection& selection, const Tensor& tensor,
                      const Box& box) {
  static_assert(sizeof map == sizeof(TensorDescriptor));
  ::new (&map) TensorDescriptor(selection.describe(tensor, box));
}

/// For packed sequences, as [1, tokens, heads, dim]. See `BoxStart::packed` in query_copy.cuh.
inline void write_packed_map(hw::TensorMap& map, const Selection& selection, const Tensor& rows,
                             const Box& box) {
  const std::int64_t tokens = rows.size(1);
  require_supported(static_cast<double>(tokens + 1) * static_cast<double>(rows.elements()) < 0x1p56,
                    "a packed batch of {} tokens is too large for TMA; split the call", tokens);
  const std::int64_t stride = tokens == 1 ? 0 : rows.stride(1);
  write_map(map, selection,
            {static_cast<const std::byte*>(rows.data()) - tokens * stride * size_of(rows.dtype()),
             rows.dtype(),
             {tokens + 1, tokens, rows.size(2), rows.size(3)},
             {stride, stride, rows.stride(2), 1}},
            box);
}

}  // namespace nereid
