# rows: tokens times heads.
defaults:
  - up_to: {rows: 8192}
    config: {BLOCK_HEIGHT: 8, BLOCK_WIDTH: 64, num_warps: 2}
  - config: {BLOCK_HEIGHT: 32, BLOCK_WIDTH: 64, num_warps: 4}
search:
  BLOCK_HEIGHT: [4, 8, 16, 32, 64]
  BLOCK_WIDTH: [32, 64]
  num_warps: [1, 2, 4, 8]
