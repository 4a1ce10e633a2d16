// The angles of one token, which a block works out once and shares among all its heads.
//
// Constants: POSITION_AXES, TABLES, TABLE_DTYPE.
#pragma once

#include "kernel_templates/rope/angle.cuh"

namespace nereid::kernel {

/// Covers `Width` of a head's `Pairs` pairs. It takes the block's shared memory.
template <class Piece, u32 Pairs, u32 Width, u32 Threads>
class BlockAngles {
 public:
  using Params = AngleParams<TABLES ? 1 : Pairs>;

  NEREID_DEVICE BlockAngles(const Params& params, u32 batch, u32 token, u32 first_pair)
      : params_(params), batch_(batch), token_(token), first_pair_(first_pair) {}

  /// Reads no global memory. Lanes read the parameters one after another when their addresses
  /// differ, so the frequencies go to shared memory now, while the grid before may still be
  /// running.
  NEREID_DEVICE void locate() {
    NEREID_UNROLL
    for (u32 step = 0; step < steps; ++step) {
      const u32 pair = first_pair_ + column(step);
      const u32 axis = POSITION_AXES == 1 ? 0 : axis_of<POSITION_AXES>(params_.positions, pair);
      positions_[step].locate(params_.positions, axis, batch_, token_);
      if (!TABLES && has_column(step)) {
        hw::shared_memory<Shared>().turns_per_position[column(step)] =
            params_.turns_per_position[pair];
      }
    }
  }

  /// Threads with no angle load too: behind a branch, the compiler would put these loads last.
  NEREID_DEVICE void load_positions() {
    if (!has_positions()) return;
    NEREID_UNROLL
    for (Position& position : positions_) position.load(params_.positions);
  }

  NEREID_DEVICE void share() const {
    auto& shared = hw::shared_memory<Shared>();
    NEREID_UNROLL
    for (u32 step = 0; step < steps; ++step) {
      if (!has_column(step)) continue;
      const u32 at = column(step);
      const u64 position = has_positions() ? positions_[step].value() : token_;
      Turn turn;
      if constexpr (TABLES) {
        turn = turn_from_tables<TABLE_DTYPE>(params_.tables, batch_, position, first_pair_ + at);
      } else {
        turn = turn_by_frequency(position, shared.turns_per_position[at]);
      }
      shared.cos[at / Piece::pairs].at[at % Piece::pairs] = turn.cos * params_.cos_scale;
      shared.sin[at / Piece::pairs].at[at % Piece::pairs] = turn.sin * params_.sin_scale;
    }
    hw::sync_block();
  }

  /// After `share`. `index` counts pieces from the first pair.
  static NEREID_DEVICE void rotate(Piece& piece, u32 index) {
    const auto& shared = hw::shared_memory<Shared>();
    piece.rotate(shared.cos[index], shared.sin[index]);
  }

 private:
  static constexpr u32 steps = ceil_div(Width, Threads);

  struct Shared {
    Piece::Factors cos[Width / Piece::pairs];
    Piece::Factors sin[Width / Piece::pairs];
    u64 turns_per_position[Width];
  };

  static NEREID_DEVICE u32 column(u32 step) { return step * Threads + threadIdx.x % Threads; }
  [[nodiscard]] NEREID_DEVICE bool has_column(u32 step) const {
    return column(step) < Width && (Pairs % Width == 0 || first_pair_ + column(step) < Pairs);
  }
  [[nodiscard]] NEREID_DEVICE bool has_positions() const {
    return !TABLES || params_.positions.words != nullptr;
  }

  const Params& params_;
  u32 batch_;
  u32 token_;
  u32 first_pair_;
  Position positions_[steps];
};

}  // namespace nereid::kernel
