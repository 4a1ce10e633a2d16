// The angles of one token, which a block works out once and shares among all its heads.
//
// Constants: those of angle.cuh.
#pragma once

#include "kernel_templates/rope/angle.cuh"

namespace nereid::kernel {

struct Nothing {};

/// `cos` and `sin` have an entry for each piece across a head.
template <class Piece, u32 Width>
struct SharedAngles {
  Piece::Factors cos[Width / Piece::pairs];
  Piece::Factors sin[Width / Piece::pairs];
  u64 turns_per_position[Width];
};

/// Covers `Width` of a head's `Pairs` pairs, and takes the block's shared memory. It holds a
/// thread's first column from `First` on, and `rest_` holds the later ones.
template <class Piece, u32 Pairs, u32 Width, u32 Threads, u32 First = 0>
class BlockAngles {
 public:
  using Params = AngleParams<TABLES ? 1 : Pairs>;
  using Shared = SharedAngles<Piece, Width>;

  /// Reads no global memory. Lanes read the parameters one after another when their addresses
  /// differ, so the frequencies go to shared memory now, while the grid before may still be
  /// running.
  NEREID_DEVICE void take_pairs(const Params& params, u32 first_pair) {
    column_ = First + threadIdx.x % Threads;
    pair_ = first_pair + column_;
    exists_ =
        (First + Threads <= Width || column_ < Width) && (Pairs % Width == 0 || pair_ < Pairs);
    if (!TABLES && exists_)
      hw::shared_memory<Shared>().turns_per_position[column_] = params.turns_per_position[pair_];
    if constexpr (has_rest) rest_.take_pairs(params, first_pair);
  }

  NEREID_DEVICE void locate(const Params& params, u32 batch, u32 token) {
    address_ = position_address(params.positions, batch, token, pair_);
    if constexpr (has_rest) rest_.locate(params, batch, token);
  }

  /// Threads with no angle load too: behind a branch, the compiler would put these loads last.
  NEREID_DEVICE void load_positions(const Params& params) {
    wide_ = 0;
    narrow_ = 0;
    if (!TABLES || params.positions.words != nullptr) {
      if (params.positions.wide) wide_ = *reinterpret_cast<const i64*>(address_);
      if (!params.positions.wide) narrow_ = static_cast<i32>(*address_);
    }
    if constexpr (has_rest) rest_.load_positions(params);
  }

  /// In place of `load_positions`, for all axes.
  NEREID_DEVICE void set_position(int position) {
    wide_ = 0;
    narrow_ = position;
    if constexpr (has_rest) rest_.set_position(position);
  }

  /// Fills `Shared`, after which the threads must sync. Tables without positions are read at `row`.
  NEREID_DEVICE void share(const Params& params, u32 batch, u32 row) const {
    auto& shared = hw::shared_memory<Shared>();
    if (exists_) {
      const u64 position = TABLES && params.positions.words == nullptr ? row : wide_ + narrow_;
      const Rotation rotation =
          rotation_at(params, batch, position, pair_, shared.turns_per_position[column_]);
      shared.cos[column_ / Piece::pairs].at[column_ % Piece::pairs] = rotation.cos;
      shared.sin[column_ / Piece::pairs].at[column_ % Piece::pairs] = rotation.sin;
    }
    if constexpr (has_rest) rest_.share(params, batch, row);
  }

 private:
  static constexpr bool has_rest = First + Threads < Width;

  u32 column_;
  u32 pair_;
  bool exists_;
  const u32* address_;  // Of the position.
  i64 wide_;
  i32 narrow_;  // Upcast at once, it would hold up the loads behind it.
  hw::If<has_rest, BlockAngles<Piece, Pairs, Width, Threads, First + Threads>, Nothing> rest_;
};

}  // namespace nereid::kernel
