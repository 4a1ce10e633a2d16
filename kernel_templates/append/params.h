#pragma once

#include "kernel_templates/attention/core/params.h"
#include "kernel_templates/paged/pool.h"
#include "kernel_templates/rope/params.h"

namespace nereid::kernel {

template <int Pairs>
struct AppendParams {
  Rows k;  // [batch, tokens, K_HEADS, HEAD_DIM]
  Rows v;
  Pool pool;
  Indices slots;  // [batch, tokens]
  u32 tokens;
  PagedFaults* faults;
  PerHead k_scales;
  PerHead v_scales;
  Rows q;  // [batch, tokens, Q_HEADS, HEAD_DIM]. From here on, all is for rotary.
  Rows q_out;
  AngleParams<Pairs> angles;
};

}  // namespace nereid::kernel
