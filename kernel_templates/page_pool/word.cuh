// The unit in which the pool's kernels move keys and values, whatever their dtype.
//
// Constants: WORD_BYTES (a power of two up to 16).
#pragma once

#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/page_pool/params.h"

namespace nereid::kernel {

template <int Bytes>
constexpr auto word_of() {
  if constexpr (Bytes == 1) {
    return u8{};
  } else if constexpr (Bytes == 2) {
    return hw::u16{};
  } else {
    return hw::Vector<u32, Bytes / 4>{};
  }
}

using Word = decltype(word_of<WORD_BYTES>());

}  // namespace nereid::kernel
