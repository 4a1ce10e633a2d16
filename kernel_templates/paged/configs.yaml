# heads: sequences times KV heads. keys: the block table's capacity for one sequence.
defaults:
  # TMA takes a copy for each page, which for the smallest is slower than cp.async.
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 8, keys: 4096, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 8}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 16, keys: 4096, GROUP: 16, HEAD_DIM: 128}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 8}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 32, keys: 2048, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 4}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 64, keys: 2048, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, num_ctas: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 256, keys: 1024, GROUP: 16, HEAD_DIM: 64}
    config: {USE_TMA: 0, BLOCK_WIDTH: 32, num_warps: 2, num_stages: 2, num_ctas: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, heads: 128, keys: 1024, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7, HEAD_DIM: 64}
    config: {USE_TMA: 0, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 3}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 3, TILED_COST: 26}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 3}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 26}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  # A few short sequences end soonest in clusters. No warp has more than 128 keys, so that one long
  # sequence among short ones costs little.
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 8, keys: 4096, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 8}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 16, keys: 4096, GROUP: 16, HEAD_DIM: 64}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 8}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 16, keys: 4096, GROUP: 16, HEAD_DIM: 128}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, num_ctas: 4}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 64, keys: 2048, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, num_ctas: 2}
  # For heads so wide that those do not fit.
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 32, keys: 2048, GROUP: 16, HEAD_DIM: 256}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 4}
  # TMA cuts such rows in the middle of a 64-byte unit of memory, and is then a sixth slower.
  - when: {MIXED: 0, HEAD_DIM: 80}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, KV_DTYPE: e4m3}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, KV_DTYPE: i8}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  # Smaller blocks share a multiprocessor, so that more clusters still run at once.
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 128, keys: 2048, GROUP: 16, HEAD_DIM: 64}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, num_ctas: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {heads: 256, keys: 1024, GROUP: 16, HEAD_DIM: 128}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, num_ctas: 2}
  # Short stretches of few rows end soonest with few warps to merge.
  - when: {MIXED: 0, RAGGED: 0, HEAD_DIM: 128}
    up_to: {heads: 8, keys: 32768, GROUP: 4}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2}
  - when: {MIXED: 0}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1}
  # With the tile loop. Its tiles have 16 rows for each warp.
  - when: {MIXED: 1, DTYPE: f32}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 48}
  - when: {MIXED: 1, DTYPE: f32}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 80}
  - when: {MIXED: 1, KV_DTYPE: e4m3}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 28}
  - when: {MIXED: 1, KV_DTYPE: i8}
    config: {USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 28}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 3, TILED_COST: 23}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 23}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 23}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 26}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 45}
  - when: {MIXED: 1}
    config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILE_STAGES: 2, TILED_COST: 60}
search:
  BLOCK_WIDTH: [16, 32]
  num_warps: [4, 8]
  num_stages: [1, 2, 3]
# What a first use tries besides the defaults.
verified: []
