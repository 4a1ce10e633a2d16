#pragma once

#include "kernel_templates/append/params.h"

namespace nereid::kernel {

template <int Pairs>
struct StepParams {
  PagedParams paged;  // Its q is where the transformed queries go.
  u32 tokens;
  AppendParams<Pairs> append;
};

}  // namespace nereid::kernel
