defaults:
  - config: {num_warps: 4}
search:
  num_warps: [1, 2, 4, 8]
