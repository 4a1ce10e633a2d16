// The time of an attention call, from its tiles, waves, bytes and arithmetic. Times are in
// microseconds. Flash and paged attention rank their candidate tiles by it.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernel_templates/attention/core/params.h"
#include "nereid/jit_kernel.hpp"

namespace nereid {

/// Fitted on an H200 to rank the candidates for random shapes. Other chips take them too.
struct ChipCosts {
  // One key tile in a prefill main loop: a latency, and then as much again for each 64 query rows.
  struct Step {
    float fixed;
    float per_element;  // Of the tile's keys and values.
    float per_key;      // The softmax.
  };
  Step latency = {0.195F, 1.08e-5F, 8.6e-4F};
  Step throughput = {0, 6.1e-6F, 1.69e-3F};
  float f32_products = 6.5F;  // These multiply the parts of a step that they name.
  float f32_latency = 2.2F;   // The fixed part, and a query tile's too.
  float e4m3_products = 0.77F;
  float masked_softmax = 2.34F;  // With a mask or a bias.
  float mma_sync = 2.4F;
  float dequantising = 1.3F;
  float gathering = 1.25F;  // By cp.async, in place of TMA.

  float query_tile = 0.42F;     // To start and end one,
  float per_output = 4.9e-5F;   // and for each element of its output.
  float cluster_merge = 1.67F;  // For split-KV, likewise.
  float per_merged_output = 9.3e-5F;
  float skew = 1.5F;  // The longest sequence of a packed batch, over the mean.
  int keys_per_split = 192;

  float memory_bytes = 4.6e6F;        // Per microsecond,
  float block_bytes = 1.14e5F;        // and what one multiprocessor can take of that.
  float mixed_block_bytes = 8.2e4F;   // Likewise, beside prefill.
  Step decode = {0.26F, 6.7e-5F, 0};  // One key tile on one warp.
  float decode_block = 1.94F;         // To start and end one,
  float decode_warp = 0.077F;         // and to merge each of its warps.
  float decode_cluster = 0.5F;        // To merge its blocks.
  float imbalance = 1.06F;            // Of fixed shares of memory's time, against stream-K's.
  float stream_k = 3.15F;             // To schedule, and to merge through the workspace.
  float short_sequence = 0.125F;      // In a skewed batch, over the longest,
  float short_keys = 512;             // but no more keys than these,
  float long_tiles = 6.7F;            // and the query tiles of that one.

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
    return std::max(
        {time, overhead + longest, tiles / slots * (overhead + (longest + shortest) / 2)});
  }
};

/// Of one key tile against `height` query rows.
[[nodiscard]] float prefill_step(const Key& key, const Config& config, int height, int width);

/// The blocks of each of these clusters: as many as are wanted, while all have a multiprocessor.
[[nodiscard]] int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors);

}  // namespace nereid
