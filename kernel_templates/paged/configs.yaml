# heads: sequences times KV heads. keys: the block table's capacity for one sequence.
defaults:
  - when: {MIXED: 0, KV_DTYPE: e4m3}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0, KV_DTYPE: i8}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  # With the tile loop. Its tiles have 16 rows for each warp.
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILED_COST: 13, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 64, TILED_COST: 13, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 32, TILED_COST: 26, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILED_COST: 45, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 32, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 64, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 32, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILED_COST: 60, SPAN_COST: 4, ALIGN: 1, PREFETCH: 1}
search:
  BLOCK_WIDTH: [16, 32]
  num_warps: [4, 8]
  num_stages: [1, 2, 3]
