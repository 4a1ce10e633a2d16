# operations/linear/cost_model.cpp gives the defaults.
search:
  BLOCK_N: [32, 48, 64, 96, 128, 192, 256]
  SPLITS: [1, 2, 4]
  WARP_N: [16, 32]
  num_warps: [8, 12, 16]
# What a first use tries besides the defaults.
verified: []
