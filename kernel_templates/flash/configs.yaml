# rows: batch times queries times query heads.
defaults:
  - up_to: {rows: 8192}
    config: {BLOCK_HEIGHT: 64, BLOCK_WIDTH: 128, num_stages: 2, PINGPONG: 1, SPLIT: 1, QUERY_IN_REGISTERS: 0}
  - config: {BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_stages: 2, PINGPONG: 1, SPLIT: 1, QUERY_IN_REGISTERS: 0}
search:
  BLOCK_HEIGHT: [64, 128, 192]
  BLOCK_WIDTH: [64, 128, 160, 176]
  num_stages: [2]
  PINGPONG: [0, 1]
  SPLIT: [0, 1]
  QUERY_IN_REGISTERS: [0, 1]
