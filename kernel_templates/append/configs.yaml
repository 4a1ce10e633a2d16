defaults:
  - up_to: {Q_HEADS: 16}
    config: {num_warps: 4}
  - config: {num_warps: 8}
search:
  num_warps: [1, 2, 4, 8, 16]
# What a first use tries besides the defaults.
verified:
  - {num_warps: 1}
  - {num_warps: 2}
  - {num_warps: 16}
