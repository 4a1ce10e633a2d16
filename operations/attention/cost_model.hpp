// The time of an attention call, from its tiles, waves, bytes and arithmetic. Times are in
// microseconds. Flash and paged attention rank their candidate tiles by it.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernel_templates/attention/core/params.h"
#include "nereid/jit_kernel.hpp"

namespace nereid {

/// Fitted on an H200, by least squares over random shapes. Other chips take it too, for now.
struct ChipCosts {
  // One key tile in a prefill main loop: a latency, and then as much again for each 64 query rows.
  struct Step {
    float fixed;
    float per_element;  // Of the tile's keys and values.
    float per_key;      // The softmax.
  };
  Step latency = {0.089F, 1.21e-5F, 1.38e-3F};
  Step throughput = {0.034F, 6.6e-6F, 1.01e-3F};
  float f32_products = 5.8F;  // These multiply the parts of a step that they name.
  float e4m3_products = 0.81F;
  float masked_softmax = 2.65F;  // With a mask or a bias, or in f32.
  float mma_sync = 2.3F;
  float dequantising = 1.3F;
  float gathering = 1.25F;  // By cp.async, in place of TMA.

  float query_tile = 0.5F;     // To start and end one,
  float per_output = 7.4e-5F;  // and for each element of its output.
  float cluster_merge = 1.3F;  // Likewise, for split-KV.
  float per_merged_output = 7e-5F;
  float hidden_tail = 0.26F;  // The part of the tiles' spread in length that hides the tail wave.
  float skew = 1.3F;          // The longest sequence of a packed batch, over the mean.
  int keys_per_split = 192;

  float memory_bytes = 4.3e6F;     // Per microsecond,
  float block_bytes = 7.8e4F;      // and what one multiprocessor can take of that.
  Step decode = {0.3F, 6e-5F, 0};  // One key tile on one warp.
  float decode_warp = 0.05F;       // To merge one.
  float stream_k = 2.5F;           // To schedule, and to merge through the workspace.

  int gpc_multiprocessors = 18;  // A cluster lies in one GPC. Most have this many at most,
  int gpc_cluster_room = 16;     // and this many at least,
  int small_gpc = 6;             // but one may have few.
};
inline constexpr ChipCosts costs;

/// Tiles whose times fall evenly from the longest to the shortest, which is how they start.
struct Waves {
  float tiles;
  float slots;  ///< How many run at once.
  float overhead;
  float longest;
  float shortest;
  float splits = 1;  ///< Of each tile of the tail wave.
  float merge = 0;

  [[nodiscard]] float time() const {
    const float full = std::floor((tiles - 1) / slots);
    const float spread = (longest - shortest) * slots / tiles;  // Within one wave.
    const float tail = longest - spread * full;
    const float time = full * (overhead + (longest + tail) / 2) + overhead + tail / splits;
    if (splits > 1) return time + merge;
    return std::max(time - (full > 0 ? costs.hidden_tail * spread : 0),
                    tiles / slots * (overhead + (longest + shortest) / 2));
  }
};

/// Of one key tile against `height` query rows.
[[nodiscard]] float prefill_step(const Key& key, const Config& config, int height, int width);

/// The blocks of each of these clusters: as many as are wanted, while all have a multiprocessor.
[[nodiscard]] int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors);

}  // namespace nereid
