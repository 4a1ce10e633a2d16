// Rotary embedding. A block turns a tile of BLOCK_WIDTH pairs in BLOCK_HEIGHT heads of one token,
// counting the heads of K after those of Q. It works out each angle once, for all its heads.
//
// Constants: DTYPE, HEAD_DIM, ROTARY_DIM, Q_HEADS, K_HEADS, INTERLEAVED, POSITION_AXES, TABLES,
// TABLE_DTYPE, OUT_OF_PLACE, VECTOR (elements per access), BLOCK_HEIGHT, BLOCK_WIDTH, NUM_WARPS,
// PREFETCH_BLOCKS (how many of the first blocks ask L2 for their tile before they may read it).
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

struct Tile {
  u32 batch;
  u32 token;
  u32 top;
  u32 left;
};

NEREID_DEVICE bool has_head(u32 head) { return heads % height == 0 || head < heads; }
NEREID_DEVICE bool has_pair(u32 pair) { return pairs % width == 0 || pair < pairs; }

/// The remainder tells the compiler the index's range, which settles most tests of bounds.
NEREID_DEVICE u32 thread_index() { return threadIdx.x % threads; }

/// An element of a head. Only the kernel that moves single elements allows them a stride.
struct Place {
  Piece::Part* address;  // With offsets in elements, the compiler splits some of the stores.
  i64 stride;

  NEREID_DEVICE void locate(const Rows& q, const Rows& k, const Tile& tile, u32 head, u32 element) {
    const bool in_q = K_HEADS == 0 || static_cast<int>(head) < Q_HEADS;
    const Rows& rows = in_q ? q : k;
    stride = VECTOR == 1 ? rows.element_stride : 1;
    auto* row = rows.row<DTYPE>(tile.batch, tile.token, in_q ? head : head - Q_HEADS);
    address = reinterpret_cast<Piece::Part*>(row) + element / VECTOR * stride;
  }
  [[nodiscard]] NEREID_DEVICE Piece::Part& part(u32 index) const {
    return address[index * Piece::gap / VECTOR * stride];
  }
};

/// One piece of a tile, on its way through a thread.
class HeldPiece {
 public:
  NEREID_DEVICE void locate(const Params& params, const Tile& tile, u32 index) {
    column_ = index % pieces_across;
    const u32 head = tile.top + index / pieces_across;
    const u32 pair = tile.left + column_ * Piece::pairs;
    exists_ = index < pieces && has_head(head) && has_pair(pair);
    from_.locate(params.q, params.k, tile, head, Piece::start(pair));
    to_ = from_;
    if constexpr (OUT_OF_PLACE)
      to_.locate(params.q_out, params.k_out, tile, head, Piece::start(pair));
  }

  NEREID_DEVICE void prefetch() const {
    NEREID_UNROLL
    for (u32 i = 0; i < Piece::parts; ++i) {
      if (exists_) hw::prefetch_to_l2(&from_.part(i));
    }
  }

  NEREID_DEVICE void load() {
    if (!exists_) return;
    NEREID_UNROLL
    for (u32 i = 0; i < Piece::parts; ++i) piece_.part[i] = from_.part(i);
  }

  NEREID_DEVICE void rotate_and_store() {
    if (!exists_) return;
    Angles::rotate(piece_, column_);
    NEREID_UNROLL
    for (u32 i = 0; i < Piece::parts; ++i) to_.part(i) = piece_.part[i];
  }

 private:
  Piece piece_;
  Place from_;
  Place to_;
  u32 column_;
  bool exists_;
};

NEREID_DEVICE void copy_unturned_elements(const Params& params, const Tile& tile) {
  constexpr u32 across = hw::max((HEAD_DIM - ROTARY_DIM) / VECTOR, 1);
  for (u32 index = thread_index(); index < height * across; index += threads) {
    const u32 head = tile.top + index / across;
    Place from;
    Place to;
    from.locate(params.q, params.k, tile, head, ROTARY_DIM + index % across * VECTOR);
    to.locate(params.q_out, params.k_out, tile, head, ROTARY_DIM + index % across * VECTOR);
    if (has_head(head)) to.part(0) = from.part(0);
  }
}

NEREID_KERNEL(nereid_rope, threads, 1, Params) {
  hw::release_next_grid();
  const Tile tile{params.first_batch + blockIdx.y, blockIdx.x / tiles_per_token,
                  blockIdx.x % tiles_per_token / tiles_across * height,
                  blockIdx.x % tiles_across * width};
  Angles angles(params.angles, tile.batch, tile.token, tile.left);
  angles.locate();
  const bool prefetches = i64{blockIdx.y} * gridDim.x + blockIdx.x < PREFETCH_BLOCKS;

  NEREID_NO_UNROLL
  for (u32 first = 0; first < pieces; first += pieces_in_flight * threads) {
    HeldPiece held[pieces_in_flight];
    NEREID_UNROLL
    for (u32 step = 0; step < pieces_in_flight; ++step) {
      held[step].locate(params, tile, first + step * threads + thread_index());
      if (first == 0 && prefetches) held[step].prefetch();
    }
    // The positions are asked for first, so that the angles are ready when the pieces arrive.
    if (first == 0) {
      hw::wait_for_prior_grid();
      angles.load_positions();
    }
    NEREID_UNROLL
    for (HeldPiece& piece : held) piece.load();
    if (first == 0) angles.share();
    NEREID_UNROLL
    for (HeldPiece& piece : held) piece.rotate_and_store();
  }
  if constexpr (OUT_OF_PLACE && ROTARY_DIM < HEAD_DIM) {
    if (tile.left == 0) copy_unturned_elements(params, tile);
  }
}

}  // namespace nereid::kernel
