# operations/paged/cost_model.cpp gives the defaults.
search:
  CLUSTERED: [0, 1]
  USE_TMA: [0, 1]
  BLOCK_WIDTH: [16, 32]
  TILE_WIDTH: [64, 128]
  num_warps: [4, 8]
  num_stages: [1, 2, 3]
# What a first use tries besides the defaults.
verified: []
