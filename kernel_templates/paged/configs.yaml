# heads: sequences times KV heads. keys: the block table's capacity for one sequence.
defaults:
  # Small batches end soonest in clusters. The product bounds a warp's share, and so the cost of one
  # long sequence among short ones. Four warps stand in where eight do not fit. TMA takes a
  # copy for each page, which for the smallest is slower than cp.async.
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, GROUP: 16, HEAD_DIM: 64, heads: 256, keys: 1024}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 0, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, GROUP: 16, HEAD_DIM: 256, heads: 512, keys: 1024, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, GROUP: 16, HEAD_DIM: 256, heads: 256, keys: 8192, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {PAGE_SIZE: 7, GROUP: 16, HEAD_DIM: 256, heads: 64, keys: 4096, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7, HEAD_DIM: 64}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    up_to: {PAGE_SIZE: 7}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 3}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 3, TILED_COST: 26}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 3}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 26}
  - when: {MIXED: 1}
    up_to: {PAGE_SIZE: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {GROUP: 16, HEAD_DIM: 256, heads: 512, keys: 1024, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {GROUP: 16, HEAD_DIM: 256, heads: 256, keys: 8192, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0}
    up_to: {GROUP: 16, HEAD_DIM: 256, heads: 64, keys: 4096, heads * keys * HEAD_DIM: 33554432}
    strict: true
    config: {CLUSTERED: 1, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  # TMA cuts such rows in the middle of a 64-byte unit of memory, and is then a sixth slower.
  - when: {MIXED: 0, HEAD_DIM: 80}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, KV_DTYPE: e4m3}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, KV_DTYPE: i8}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2}
  # Short stretches of few rows end soonest with few warps to merge.
  - when: {MIXED: 0, RAGGED: 0, HEAD_DIM: 128}
    up_to: {heads: 8, keys: 32768, GROUP: 4}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  # Narrow heads can take twice the keys on half the warps. That pays in skewed batches of large
  # groups, and costs those of small groups a few percent.
  - when: {MIXED: 0, RAGGED: 0, HEAD_DIM: 64}
    up_to: {heads: 32}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0, RAGGED: 0, HEAD_DIM: 64}
    up_to: {GROUP: 8, VALUE_DIM: 64}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2}
  - when: {MIXED: 0}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1}
  # With the tile loop. Its tiles have 16 rows for each warp.
  - when: {MIXED: 1, DTYPE: f32}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 48}
  - when: {MIXED: 1, DTYPE: f32}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 80}
  - when: {MIXED: 1, KV_DTYPE: e4m3}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 28}
  - when: {MIXED: 1, KV_DTYPE: i8}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 28}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 3, TILED_COST: 21}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 1, TILE_WIDTH: 128, TILE_STAGES: 2, TILED_COST: 21}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 23}
  # Wide heads. In f32, or wider still, tiles of 64 keys spill.
  - when: {MIXED: 1, DTYPE: f32}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 26}
  - when: {MIXED: 1}
    up_to: {HEAD_DIM: 320}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 18}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 1, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 26}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 45}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 64, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 32, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILE_STAGES: 2, TILED_COST: 60}
  - when: {MIXED: 1}
    config: {CLUSTERED: 0, USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1, USE_WGMMA: 0, TILE_WIDTH: 16, TILE_STAGES: 2, TILED_COST: 60}
search:
  BLOCK_WIDTH: [16, 32]
  num_warps: [4, 8]
  num_stages: [1, 2, 3]
# What a first use tries besides the defaults.
verified: []
