// Which configs the tile loops can run, and what each asks of the chip.
#pragma once

#include "nereid/jit_kernel.hpp"

namespace nereid {

struct MainloopConfig {
  int use_wgmma;
  int height;
  int width;
  int num_warps;
  int num_stages;
  int control_bytes = 0;            ///< Of shared memory, before the tiles.
  bool gathers = false;             ///< The producers copy rows themselves, not by TMA.
  bool splits_and_gathers = false;  ///< They also split tiles, which takes more registers still.
};

/// Whether the tiles leave a thread so many registers that its kernel should not spill.
[[nodiscard]] bool has_spare_registers(const Key& key, const MainloopConfig& config);

/// Sets the loop's constants, the threads and the shared memory. Throws if the config cannot work.
void specialise_mainloop(Specialisation& spec, const Meta& meta, const MainloopConfig& config);

}  // namespace nereid
