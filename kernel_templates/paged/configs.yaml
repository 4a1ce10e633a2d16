defaults:
  - config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 3, GRAIN: 8}
  - config: {USE_TMA: 1, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, GRAIN: 8}
  - config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 8, num_stages: 2, GRAIN: 8}
  - config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, GRAIN: 8}
  - config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, GRAIN: 8}
  - config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2, GRAIN: 8}
  - config: {USE_TMA: 0, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 1, GRAIN: 8}
search:
  BLOCK_WIDTH: [16, 32]
  num_warps: [4, 8]
  num_stages: [2, 3, 4]
