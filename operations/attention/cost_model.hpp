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
  int unsplit_keys = 64;
  int likely_past = 1536;  // Of a paged prefill that has one. The host cannot see it.

  float memory_bytes = 4.6e6F;       // Per microsecond,
  float mixed_block_bytes = 8.2e4F;  // and what one multiprocessor decodes beside prefill.

  int decode_tile_bytes = 8 << 10;  // The most that a decoding warp's key tile should have.
  int least_tma_page = 8;           // Smaller pages are quicker by cp.async in decoding,
  int least_prefill_tma_page = 4;   // and in prefill.
  int most_tma_row_bytes = 511;     // So are longer rows in decoding.
  int most_decoded_rows = 128;      // Of a KV head, for a sequence that a small batch decodes.
  int decoding_blocks_each = 4;     // Such a batch has this many blocks for each query tile.
  /// Taller prefill tiles save so much on this many queries that one sequence which they serve
  /// badly does not matter.
  int queries_per_stray_decode = 1024;

  int gpc_multiprocessors = 18;    // A cluster lies in one GPC. Most have this many at most,
  int gpc_cluster_room = 16;       // and this many at least.
  float cluster_coverage = 0.85F;  // Clusters must fill this much of the GPU, for stream-K's sake.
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

/// The query tiles of a prefill main loop.
class PrefillTiles {
 public:
  PrefillTiles(const Key& key, const Config& config, int height, int width);

  /// `rows` counts the query heads of all tokens, and the others are of one sequence.
  [[nodiscard]] Waves waves(std::int64_t rows, std::int64_t queries, std::int64_t keys, bool packed,
                            int slots) const;
  [[nodiscard]] float step() const { return step_; }

 private:
  int heads_;
  int tokens_;
  int columns_;
  int slices_;
  int width_;
  bool is_causal_;
  float step_;
  float overhead_;
};

/// The blocks of each of these clusters: as many as are wanted, while all have a multiprocessor.
[[nodiscard]] int cluster_blocks(std::int64_t clusters, std::int64_t wanted, int multiprocessors);

}  // namespace nereid
