// Carries one token's heads through the registers of a block.
//
// Constants: DTYPE, KV_DTYPE, HEAD_DIM, VALUE_DIM, K_HEADS, VECTOR (elements per access),
// APPEND_WARPS (the first of the block), and as in rope ROTARY_DIM (0 for no rotary), Q_HEADS,
// INTERLEAVED and OUT_OF_PLACE.
#pragma once

#include "kernel_templates/append/params.h"
#include "kernel_templates/append/quantise.cuh"
#include "kernel_templates/hw/thread.cuh"

namespace nereid::kernel {

constexpr u32 append_threads = 32 * APPEND_WARPS;
constexpr bool has_rotary = ROTARY_DIM != 0;
constexpr u32 pairs = has_rotary ? ROTARY_DIM / 2 : 1;

using RotatedPiece = RotaryPiece<DTYPE, has_rotary ? VECTOR : 1, pairs, INTERLEAVED != 0>;

struct PlainPiece {
  static constexpr u32 parts = 1;
  static constexpr u32 gap = 0;
  Elements<DTYPE, VECTOR> part[1];
};

/// The transform of values. That of queries and keys has a `rotate` too.
struct Identity {
  template <class Part>
  static NEREID_DEVICE void normalise(Part& /*part*/, u32 /*head*/, u32 /*column*/) {}
};

/// Takes elements `Begin` to `End` - 1 of each head to the dtype `Target`, in `passes` passes.
template <class Target, u32 Heads, u32 Begin, u32 End, bool Rotates>
class HeadCopy {
  using Piece = hw::If<Rotates, RotatedPiece, PlainPiece>;
  static constexpr bool quantises = !hw::is_same<Target, DTYPE>;
  static constexpr u32 threads = append_threads;
  static constexpr u32 pieces = Heads * (End - Begin) / (Piece::parts * VECTOR);
  static constexpr u32 pieces_across = hw::max((End - Begin) / (Piece::parts * VECTOR), 1U);
  static constexpr u32 in_flight = pieces > threads ? 2 : 1;
  static constexpr u32 per_pass = in_flight * threads;

 public:
  static constexpr u32 passes = ceil_div(pieces, per_pass);

  /// Loads this thread's pieces of a pass.
  NEREID_DEVICE HeadCopy(u32 pass, const Rows& from, u32 batch, u32 token)
      : first_(pass * per_pass + threadIdx.x % threads) {
    NEREID_UNROLL
    for (u32 step = 0; step < in_flight; ++step) {
      if (!exists(step)) continue;
      NEREID_UNROLL
      for (u32 i = 0; i < Piece::parts; ++i) {
        held_[step].part[i] = part<DTYPE>(from, batch, token, step, i);
      }
    }
  }

  NEREID_DEVICE void load_scales(const PerHead& scales, u32 row) {
    NEREID_UNROLL
    for (u32 step = 0; step < in_flight; ++step) {
      if (quantises && exists(step))
        scales_[step] = scales.data == nullptr ? 1 : scales.at(row, head(step));
    }
  }

  /// `outer` and `inner` are a batch and a token, or a page and a place in it. It says whether it
  /// met a NaN that `Target` cannot hold.
  template <class Transform>
  NEREID_DEVICE bool store(const Rows& to, i64 outer, i64 inner) const {
    bool lost_nan = false;
    NEREID_UNROLL
    for (u32 step = 0; step < in_flight; ++step) {
      if (!exists(step)) continue;
      Piece piece = held_[step];
      NEREID_UNROLL
      for (u32 i = 0; i < Piece::parts; ++i)
        Transform::normalise(piece.part[i], head(step), first_element(step, i));
      if constexpr (Rotates) Transform::rotate(piece, column(step));
      NEREID_UNROLL
      for (u32 i = 0; i < Piece::parts; ++i) {
        if constexpr (quantises) {
          part<Target>(to, outer, inner, step, i) = quantise<Target>(piece.part[i], scales_[step]);
          lost_nan |= loses_nan<Target>(piece.part[i], scales_[step]);
        } else {
          part<Target>(to, outer, inner, step, i) = piece.part[i];
        }
      }
    }
    return lost_nan;
  }

 private:
  [[nodiscard]] NEREID_DEVICE u32 index(u32 step) const { return first_ + step * threads; }
  [[nodiscard]] NEREID_DEVICE bool exists(u32 step) const { return i64{index(step)} < pieces; }
  [[nodiscard]] NEREID_DEVICE u32 head(u32 step) const { return index(step) / pieces_across; }
  [[nodiscard]] NEREID_DEVICE u32 column(u32 step) const { return index(step) % pieces_across; }
  [[nodiscard]] NEREID_DEVICE u32 first_element(u32 step, u32 which) const {
    const u32 start = Rotates ? column(step) * RotatedPiece::pairs * RotatedPiece::pair_stride
                              : Begin + column(step) * VECTOR;
    return start + which * Piece::gap;
  }

  /// Only the kernel that moves single elements allows them a stride.
  template <class T>
  [[nodiscard]] NEREID_DEVICE Elements<T, VECTOR>& part(const Rows& rows, i64 outer, i64 inner,
                                                        u32 step, u32 which) const {
    auto* row = reinterpret_cast<Elements<T, VECTOR>*>(rows.row<T>(outer, inner, head(step)));
    return row[first_element(step, which) / VECTOR * (VECTOR == 1 ? rows.element_stride : 1)];
  }

  u32 first_;
  Piece held_[in_flight];
  float scales_[in_flight];
};

/// Rotates the queries. If they go elsewhere, it also moves what is not rotated.
class QueryCopy {
  using Rotated = HeadCopy<DTYPE, Q_HEADS, 0, ROTARY_DIM, has_rotary>;
  using Plain = HeadCopy<DTYPE, OUT_OF_PLACE ? Q_HEADS : 0, ROTARY_DIM, HEAD_DIM, false>;

 public:
  static constexpr u32 passes = hw::max(Rotated::passes, Plain::passes);

  NEREID_DEVICE QueryCopy(u32 pass, const Rows& q, u32 batch, u32 token)
      : rotated_(pass, q, batch, token), plain_(pass, q, batch, token) {}

  template <class Transform>
  NEREID_DEVICE void store(const Rows& to, u32 batch, u32 token) const {
    rotated_.store<Transform>(to, batch, token);
    plain_.store<Transform>(to, batch, token);
  }

 private:
  Rotated rotated_;
  Plain plain_;
};

class KeyValueCopy {
  using RotatedKeys = HeadCopy<KV_DTYPE, K_HEADS, 0, ROTARY_DIM, has_rotary>;
  using PlainKeys = HeadCopy<KV_DTYPE, K_HEADS, ROTARY_DIM, HEAD_DIM, false>;
  using Values = HeadCopy<KV_DTYPE, K_HEADS, 0, VALUE_DIM, false>;

 public:
  static constexpr u32 passes =
      hw::max(hw::max(RotatedKeys::passes, PlainKeys::passes), Values::passes);

  NEREID_DEVICE KeyValueCopy(u32 pass, const Rows& k, const Rows& v, u32 batch, u32 token)
      : rotated_keys_(pass, k, batch, token),
        plain_keys_(pass, k, batch, token),
        values_(pass, v, batch, token) {}

  NEREID_DEVICE void load_scales(const PerHead& k_scales, const PerHead& v_scales, u32 row) {
    rotated_keys_.load_scales(k_scales, row);
    plain_keys_.load_scales(k_scales, row);
    values_.load_scales(v_scales, row);
  }

  template <class KeyTransform>
  NEREID_DEVICE bool store(const Pool& pool, i64 page, i64 place) const {
    bool lost_nan = rotated_keys_.store<KeyTransform>(pool.k, page, place);
    lost_nan |= plain_keys_.store<KeyTransform>(pool.k, page, place);
    return values_.store<Identity>(pool.v, page, place) || lost_nan;
  }

 private:
  RotatedKeys rotated_keys_;
  PlainKeys plain_keys_;
  Values values_;
};

constexpr u32 token_passes = hw::max(QueryCopy::passes, KeyValueCopy::passes);

}  // namespace nereid::kernel
