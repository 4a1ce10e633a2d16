#pragma once

#include "kernel_templates/hw/types.h"

namespace nereid::test {

/// The parameters of a probe: a kernel whose inputs and outputs are the fields of one struct.
template <class Data>
struct Probe {
  hw::TensorMap map;
  Data* data;
};

constexpr int probe_shared_bytes = 48 * 1024;

}  // namespace nereid::test
