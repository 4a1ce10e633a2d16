defaults:
  - up_to: {rows: 8192}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 128, num_warps: 4, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 96, num_warps: 8, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 80, num_warps: 8, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 32, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 16, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2, POLY: 0, QUERY_IN_REGISTERS: 0}
search:
  BLOCK_HEIGHT: [64, 128, 192]
  BLOCK_WIDTH: [32, 64, 80, 96, 128, 160, 176]
  num_warps: [4, 8, 12]
