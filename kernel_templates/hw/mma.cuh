// Warp-wide tensor-core products. sm_80 and later.
//
// In an 8x8 matrix of 16-bit values, lane l holds row l / 4, columns 2 * (l % 4) and the next.
// An accumulator holds those two columns for row l / 4, then for the row 8 below.
#pragma once

#include "kernel_templates/hw/thread.cuh"

namespace nereid::hw {

/// Loads four 8x8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
NEREID_DEVICE void load_matrices(u32* matrices, u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

NEREID_DEVICE void load_matrices_transposed(u32* matrices, u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

/// d[16x8] += a[16xK] b[8xK]^T, with K spanning 32 bytes. The four matrices of `a` go down, then
/// across. f32 operands are cut to TF32: their low 13 bits are ignored.
template <class T>
NEREID_DEVICE void mma(float* d, const u32* a, const u32* b) {
#define NEREID_MMA(depth, type)                                              \
  asm("mma.sync.aligned.m16n8k" depth ".row.col.f32." type "." type          \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<T, f16>) {
    NEREID_MMA("16", "f16");
  } else if constexpr (is_same<T, bf16>) {
    NEREID_MMA("16", "bf16");
  } else {
    NEREID_MMA("8", "tf32");
  }
#undef NEREID_MMA
}

}  // namespace nereid::hw
