# tokens: the block table's capacity times KV heads.
defaults:
  - config: {BLOCK_WIDTH: 16, USE_TMA: 1, num_warps: 8, num_stages: 3, GRAIN: 8, EVICT: 1}
  - config: {BLOCK_WIDTH: 16, USE_TMA: 1, num_warps: 4, num_stages: 2, GRAIN: 8, EVICT: 1}
  - config: {BLOCK_WIDTH: 16, USE_TMA: 0, num_warps: 4, num_stages: 2, GRAIN: 8, EVICT: 1}
search:
  BLOCK_WIDTH: [16, 32]
  USE_TMA: [0, 1]
  num_warps: [4, 8]
  num_stages: [2, 3, 4]
  GRAIN: [1, 8]
  EVICT: [0, 1]
