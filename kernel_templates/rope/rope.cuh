// Rotary embedding. A block rotates a tile of BLOCK_WIDTH pairs in BLOCK_HEIGHT heads of one token,
// counting the heads of K after those of Q. It works out each angle once, for all its heads.
//
// Constants: DTYPE, HEAD_DIM, ROTARY_DIM, Q_HEADS, K_HEADS, INTERLEAVED, POSITION_AXES, TABLES,
// TABLE_DTYPE, OUT_OF_PLACE, VECTOR (elements per access), BLOCK_HEIGHT, BLOCK_WIDTH, NUM_WARPS,
// PREFETCH_BLOCKS (how many of the first blocks ask L2 for their tile before they may read it).
//
// NVRTC takes about 0.2 ms for each function and each loop, even one that runs once. So functions
// are few, and steps that most configs take once are a recursion or a `do` with a constant test.
#include "kernel_templates/common/grid.cuh"
#include "kernel_templates/hw/memory.cuh"
#include "kernel_templates/rope/block_angles.cuh"
#include "kernel_templates/rope/rotation.cuh"

namespace nereid::kernel {

constexpr u32 pairs = ROTARY_DIM / 2;
constexpr u32 heads = Q_HEADS + K_HEADS;
constexpr u32 threads = 32 * NUM_WARPS;
constexpr u32 width = hw::min<u32>(BLOCK_WIDTH, pairs);
constexpr u32 height = hw::min<u32>(BLOCK_HEIGHT, heads);
constexpr u32 tiles_across = ceil_div(pairs, width);
constexpr u32 tiles_per_token = tiles_across * ceil_div(heads, height);

using Params = RopeParams<TABLES ? 1 : pairs>;
using Piece = RotaryPiece<DTYPE, VECTOR, pairs, INTERLEAVED != 0>;
using Angles = BlockAngles<Piece, pairs, width, threads>;

constexpr u32 pieces_across = width / Piece::pairs;
constexpr u32 pieces = height * pieces_across;
// Eight loads in flight keep memory busy, and leave registers for many blocks.
constexpr u32 pieces_in_flight = hw::min(ceil_div(pieces, threads), 8 / Piece::parts);
constexpr u32 per_pass = pieces_in_flight * threads;

struct Tile {
  u32 batch;
  u32 token;
  u32 top;
  u32 left;
};

/// Where a piece is. Only the kernel that moves single elements allows them a stride.
struct Place {
  Piece::Part* first;  // With offsets in elements, the compiler splits some of the stores.
  Piece::Part* second;

  NEREID_DEVICE void locate(const Rows& q, const Rows& k, const Tile& tile, u32 head, u32 element) {
    const bool in_q = K_HEADS == 0 || static_cast<int>(head) < Q_HEADS;
    const Rows& rows = in_q ? q : k;
    const i64 stride = VECTOR == 1 ? rows.element_stride : 1;
    auto* row = rows.row<DTYPE>(tile.batch, tile.token, in_q ? head : head - Q_HEADS);
    first = reinterpret_cast<Piece::Part*>(row) + element / VECTOR * stride;
    second = first + Piece::gap / VECTOR * stride;
  }
};

/// `Count` pieces of a tile, on their way through a thread. `rest_` holds all but the first.
template <u32 Count>
class HeldPieces {
 public:
  NEREID_DEVICE void locate(const Params& params, const Tile& tile, u32 index, bool prefetches) {
    column_ = index % pieces_across;
    const u32 head = tile.top + index / pieces_across;
    const u32 pair = tile.left + column_ * Piece::pairs;
    exists_ = (pieces % per_pass == 0 || index < pieces) && (heads % height == 0 || head < heads) &&
              (pairs % width == 0 || pair < pairs);
    from_.locate(params.q, params.k, tile, head, pair * Piece::pair_stride);
    to_ = from_;
    if constexpr (OUT_OF_PLACE)
      to_.locate(params.q_out, params.k_out, tile, head, pair * Piece::pair_stride);
    if (prefetches && exists_) {
      hw::prefetch_to_l2(from_.first);
      if constexpr (Piece::parts == 2) hw::prefetch_to_l2(from_.second);
    }
    if constexpr (Count > 1) rest_.locate(params, tile, index + threads, prefetches);
  }

  NEREID_DEVICE void load() {
    if (exists_) {
      piece_.part[0] = *from_.first;
      if constexpr (Piece::parts == 2) piece_.part[1] = *from_.second;
    }
    if constexpr (Count > 1) rest_.load();
  }

  NEREID_DEVICE void rotate_and_store(const Angles::Shared& angles) {
    if (exists_) {
      piece_.rotate(angles.cos[column_], angles.sin[column_]);
      *to_.first = piece_.part[0];
      if constexpr (Piece::parts == 2) *to_.second = piece_.part[1];
    }
    if constexpr (Count > 1) rest_.rotate_and_store(angles);
  }

 private:
  Piece piece_;
  Place from_;
  Place to_;
  u32 column_;
  bool exists_;
  hw::If<(Count > 1), HeldPieces<Count - 1>, Nothing> rest_;
};

/// Copies the `Count` elements that end each head.
template <u32 Count>
NEREID_DEVICE void copy_unrotated(const Params& params, const Tile& tile, u32 thread) {
  constexpr u32 across = Count / VECTOR;
  for (u32 index = thread; index < height * across; index += threads) {
    const u32 head = tile.top + index / across;
    Place from;
    Place to;
    from.locate(params.q, params.k, tile, head, ROTARY_DIM + index % across * VECTOR);
    to.locate(params.q_out, params.k_out, tile, head, ROTARY_DIM + index % across * VECTOR);
    if (heads % height == 0 || head < heads) *to.first = *from.first;
  }
}

NEREID_KERNEL(nereid_rope, threads, 1, Params) {
  const Tile tile{params.first_batch + blockIdx.y, blockIdx.x / tiles_per_token,
                  blockIdx.x % tiles_per_token / tiles_across * height,
                  blockIdx.x % tiles_across * width};
  // The remainder tells the compiler the range, which settles most tests of bounds.
  const u32 thread = threadIdx.x % threads;
  Angles angles;
  angles.take_pairs(params.angles, tile.left);
  angles.locate(params.angles, tile.batch, tile.token);
  const bool prefetches = i64{blockIdx.y} * gridDim.x + blockIdx.x < PREFETCH_BLOCKS;

  u32 done = 0;
  NEREID_NO_UNROLL
  do {
    HeldPieces<pieces_in_flight> held;
    held.locate(params, tile, done + thread, done == 0 && prefetches);
    // The positions are asked for first, so that the angles are ready when the pieces arrive.
    if (done == 0) {
      follow_prior_grid();
      angles.load_positions(params.angles);
    }
    held.load();
    if (done == 0) {
      angles.share(params.angles, tile.batch, tile.token);
      hw::sync_block();
    }
    held.rotate_and_store(hw::shared_memory<Angles::Shared>());
    done += per_pass;
  } while (pieces > per_pass && done < pieces);
  if constexpr (OUT_OF_PLACE && ROTARY_DIM < HEAD_DIM) {
    if (tile.left == 0) copy_unrotated<HEAD_DIM - ROTARY_DIM>(params, tile, thread);
  }
}

}  // namespace nereid::kernel
