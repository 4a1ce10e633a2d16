# operations/flash/cost_model.cpp gives the defaults.
search:
  BLOCK_HEIGHT: [64, 128, 192]
  BLOCK_WIDTH: [32, 64, 80, 96, 128]
  SPLITS_KEYS: [0, 1]
  num_warps: [4, 8, 12]
  num_stages: [2, 3]
# What a first use tries besides the defaults.
verified: []
