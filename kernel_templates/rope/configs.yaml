# rows: tokens times heads.
defaults:
  # Few rows are bound by latency: spread them out, with one piece for each thread.
  - up_to: {rows: 4096}
    config: {BLOCK_HEIGHT: 8, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 1024, num_warps: 2}
  - config: {BLOCK_HEIGHT: 16, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 1024, num_warps: 4}
search:
  BLOCK_HEIGHT: [4, 8, 16, 32, 64]
  BLOCK_WIDTH: [32, 64]
  PREFETCH_BLOCKS: [0, 1024]
  num_warps: [1, 2, 4, 8, 16]
# What a first use tries besides the defaults.
verified:
  - {BLOCK_HEIGHT: 4, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 0, num_warps: 1}
  - {BLOCK_HEIGHT: 8, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 0, num_warps: 2}
  - {BLOCK_HEIGHT: 16, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 1024, num_warps: 2}
  - {BLOCK_HEIGHT: 32, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 1024, num_warps: 4}
  - {BLOCK_HEIGHT: 32, BLOCK_WIDTH: 64, PREFETCH_BLOCKS: 1024, num_warps: 8}
