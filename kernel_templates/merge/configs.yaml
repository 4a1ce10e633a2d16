defaults:
  - config: {num_warps: 4}
search:
  num_warps: [1, 2, 4, 8]
# What a first use tries besides the defaults.
verified:
  - {num_warps: 1}
  - {num_warps: 2}
  - {num_warps: 8}
