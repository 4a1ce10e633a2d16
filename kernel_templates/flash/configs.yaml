# rows: batch times queries times query heads.
# height: the best that tiling.hpp counts, rounded up as all sizes are, or 1 where it counts none.
defaults:
  # An f32 tile takes longer, and twice the shared memory.
  - when: {DTYPE: f32}
    up_to: {rows: 4096}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 1}
  - when: {DTYPE: f32}
    up_to: {rows: 16384}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  # Short prompts. Most of a wide tile would lie past their diagonal.
  - when: {height: 64, HEAD_DIM: 256}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - when: {height: 64}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  - when: {height: 128, HEAD_DIM: 256}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 3, SPLITS_KEYS: 0}
  - when: {height: 128}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 3, SPLITS_KEYS: 0}
  - when: {height: 256}
    up_to: {keys: 256, HEAD_DIM: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 64, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - when: {height: 256}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  # Long tiles of about one length. Blocks share the keys of the last round's. Where two rules are
  # alike, the second is for heads that the first has no room for.
  - when: {height: 64}
    up_to: {HEAD_DIM: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 128, num_warps: 4, num_stages: 2, SPLITS_KEYS: 1}
  - when: {height: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 1}
  - when: {height: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 1}
  - when: {height: 128}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 1}
  - when: {height: 128}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, SPLITS_KEYS: 1}
  - when: {height: 256, CAUSAL: 0}
    up_to: {VALUE_DIM: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 128, num_warps: 12, num_stages: 2, SPLITS_KEYS: 1}
  - when: {height: 256}
    up_to: {VALUE_DIM: 80}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 96, num_warps: 12, num_stages: 3, SPLITS_KEYS: 1}
  - when: {height: 256, DTYPE: e4m3}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 4, SPLITS_KEYS: 1}
  - when: {height: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 3, SPLITS_KEYS: 1}
  # Small tiles give each multiprocessor a share of a small call.
  - when: {HEAD_DIM: 256}
    up_to: {rows: 8192, keys: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - up_to: {rows: 8192, keys: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  - up_to: {rows: 16384, queries: 64, keys: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  # With fewer tiles than multiprocessors, blocks also share each tile's keys.
  - up_to: {rows: 4096}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 1}
  - up_to: {rows: 4096}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2, SPLITS_KEYS: 1}
  # Sequences with few rows for each KV head fit a warp, or a small tile.
  - when: {PACKED: 0, GROUP: 1}
    up_to: {queries: 16, keys: 32}
    config: {USE_WGMMA: 0, BLOCK_HEIGHT: 16, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2, SPLITS_KEYS: 0}
  - when: {PACKED: 0, GROUP: 1}
    up_to: {queries: 64, keys: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  - up_to: {queries: 8}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  - when: {DTYPE: f32}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {DTYPE: f32}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  # Other calls with few keys have short diagonals too.
  - when: {CAUSAL: 1, PACKED: 0}
    up_to: {keys: 256, HEAD_DIM: 128}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 3, SPLITS_KEYS: 0}
  - when: {CAUSAL: 1, PACKED: 0, HEAD_DIM: 256}
    up_to: {keys: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 32, num_warps: 8, num_stages: 3, SPLITS_KEYS: 0}
  # A small call waits for its longest tile, above all if it is packed and has wide heads.
  - when: {HEAD_DIM: 256}
    up_to: {rows: 16384}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - when: {PACKED: 1, HEAD_DIM: 256}
    up_to: {rows: 32768}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - up_to: {rows: 16384}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 3, SPLITS_KEYS: 0}
  - when: {PACKED: 0, GROUP: 1}
    up_to: {rows: 32768}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {CAUSAL: 1, PACKED: 0}
    up_to: {rows: 32768, keys: 1024, HEAD_DIM: 128}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 3, SPLITS_KEYS: 0}
  - up_to: {rows: 32768}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  # Short sequences would leave much of a taller tile empty.
  - when: {PACKED: 0}
    up_to: {queries: 256}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {PACKED: 0, GROUP: 1}
    up_to: {queries: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  # Narrow heads gain from a third warpgroup sooner.
  - when: {CAUSAL: 1, PACKED: 0, HEAD_DIM: 64, VALUE_DIM: 64, MASK: 0, BIAS: 0}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 96, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - when: {PACKED: 0}
    up_to: {queries: 1024, GROUP: 3}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {CAUSAL: 1, PACKED: 0, MASK: 0, BIAS: 0}
    up_to: {rows: 65536, keys: 1024}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - up_to: {rows: 65536}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {PACKED: 1, GROUP: 1}
    up_to: {rows: 131072}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  # Reading a bias or a mask takes registers.
  - when: {BIAS: f16}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 64, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - when: {BIAS: bf16}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 64, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - when: {BIAS: f32}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 64, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - when: {MASK: 1}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 64, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  # A third warpgroup keeps the tensor cores busier. The widest tile that does not spill is best.
  - when: {CAUSAL: 0}
    up_to: {VALUE_DIM: 64}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 128, num_warps: 12, num_stages: 2, SPLITS_KEYS: 0}
  - up_to: {VALUE_DIM: 80}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 96, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  # Widening takes a stage of its own.
  - when: {DTYPE: e4m3}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 4, SPLITS_KEYS: 0}
  # Without a group, short packed sequences would leave much of a taller tile empty.
  - when: {PACKED: 1, GROUP: 1}
    up_to: {rows: 262144, queries: 512}
    config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 192, BLOCK_WIDTH: 80, num_warps: 12, num_stages: 3, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 128, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 1, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  # For other chips and odd views, from the most shared memory to the least. With a bias or a mask,
  # a warp has registers for 16 rows only.
  - when: {MASK: 0, BIAS: 0}
    config: {USE_WGMMA: 0, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - when: {DTYPE: f16}
    up_to: {HEAD_DIM: 128, VALUE_DIM: 128}
    config: {USE_WGMMA: 0, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - when: {DTYPE: bf16}
    up_to: {HEAD_DIM: 128, VALUE_DIM: 128}
    config: {USE_WGMMA: 0, BLOCK_HEIGHT: 128, BLOCK_WIDTH: 64, num_warps: 8, num_stages: 2, SPLITS_KEYS: 0}
  - up_to: {HEAD_DIM: 64}
    config: {USE_WGMMA: 0, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 64, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 32, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 64, BLOCK_WIDTH: 16, num_warps: 4, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 32, BLOCK_WIDTH: 16, num_warps: 2, num_stages: 2, SPLITS_KEYS: 0}
  - config: {USE_WGMMA: 0, BLOCK_HEIGHT: 16, BLOCK_WIDTH: 16, num_warps: 1, num_stages: 2, SPLITS_KEYS: 0}
search:
  BLOCK_HEIGHT: [64, 128, 192]
  BLOCK_WIDTH: [32, 64, 80, 96, 128]
  num_warps: [4, 8, 12]
  num_stages: [2, 3]
# What a first use tries besides the defaults.
verified: []
