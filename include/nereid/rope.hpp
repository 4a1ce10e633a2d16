// Rotary position embedding.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "nereid/rope_frequencies.hpp"
#include "nereid/runtime.hpp"
#include "nereid/tensor.hpp"

namespace nereid {

/// Which two elements of a head are pair n.
enum class Pairing : std::uint8_t {
  half_split,   ///< (n, n + rotary_dim/2), as in Llama.
  interleaved,  ///< (2n, 2n + 1), as in GPT-J.
};

/// Gives a token a position on each of several axes, such as time, height and width, and each pair
/// one axis to follow.
struct RopeSections {
  static constexpr int max_axes = 4;

  std::array<int, max_axes> pairs{};  ///< How many follow each axis: `mrope_section`.
  /// If not set, each axis has one run of pairs, as in Qwen2-VL. If set, the axes alternate, and
  /// axis 0 stands in for those that have all their pairs, as in Qwen3-VL.
  bool interleaved = false;
};

/// The batch axis may be left out of any tensor. Strides and alignment are free.
struct RopeArgs {
  Tensor q{};  ///< [batch, tokens, q_heads, head_dim], f16, bf16 or f32.
  Tensor k{};  ///< [batch, tokens, k_heads, head_dim]. Optional.
  /// [batch or 1, tokens], i32 or i64. With sections, [axes, batch or 1, tokens].
  Tensor positions{};

  // The angles come from one of `base`, `frequencies`, or `cos` and `sin`.
  std::optional<double> base{};  ///< 10000 unless given.
  const RopeFrequencies* frequencies = nullptr;
  /// [positions, rotary_dim/2], in f32 or like q. A position with no row gives NaN. If `positions`
  /// is left out, they are [batch or 1, tokens, rotary_dim/2].
  Tensor cos{};
  Tensor sin{};

  /// The leading elements of a head that are rotated. 0 means all that the angles cover.
  int rotary_dim = 0;
  Pairing pairing = Pairing::half_split;
  RopeSections sections{};
  bool inverse = false;  ///< Rotates the other way. A magnitude still multiplies.

  /// Like q and k, which then stay as they are. If left out, the call works in place.
  Tensor q_out{};
  Tensor k_out{};
  const Config* config = nullptr;
};

/// Rotates pair n of each head by `position * base^(-2n / rotary_dim)`, or by the angles given.
NEREID_API void rope(Runtime& runtime, const RopeArgs& args, Stream stream = nullptr);

[[nodiscard]] NEREID_API Choice choice_for(Runtime& runtime, const RopeArgs& args,
                                           Stream stream = nullptr);

/// All that the kernel is specialised on. Frequencies, direction and strides are run-time values.
struct RopeShape {
  Dtype dtype = Dtype::bf16;
  int q_heads = 0;
  int k_heads = 0;
  int head_dim = 0;
  int rotary_dim = 0;  ///< 0 means head_dim.
  Pairing pairing = Pairing::half_split;
  int position_axes = 1;               ///< More than 1 with sections.
  std::optional<Dtype> table_dtype{};  ///< Of `cos` and `sin`, if calls give them.
  bool out_of_place = false;
};

/// Loads every kernel that calls of this shape can need. Returns the workspace size, which is 0.
NEREID_API std::size_t prepare(Runtime& runtime, const RopeShape& shape, const Limits& limits = {},
                               Stream stream = nullptr);

}  // namespace nereid
