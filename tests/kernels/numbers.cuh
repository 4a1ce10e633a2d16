// Probes of the conversions and the special functions.
#include "kernel_templates/hw/bytes.cuh"
#include "tests/kernels/numbers.h"

namespace nereid::test {

template <class T>
NEREID_DEVICE void convert(ConversionData& data) {
  for (hw::u32 i = threadIdx.x; i < ConversionData::inputs; i += blockDim.x) {
    if (i < ConversionData::patterns) data.upcast[i] = hw::widen(T{static_cast<hw::u16>(i)});
    if (i < ConversionData::patterns && i % 2 == 0)
      hw::unpack<T>((i + 1) << 16 | i, data.unpacked[i], data.unpacked[i + 1]);
    data.narrowed[i] = hw::narrow<T>(data.wide[i]).bits;
    if (i % 2 == 0) data.packed[i / 2] = hw::pack<T>(data.wide[i], data.wide[i + 1]);
  }
}

NEREID_KERNEL(conversions, 256, 1, Probe<ConversionData>) {
  if (params.data->is_bf16) {
    convert<hw::bf16>(*params.data);
  } else {
    convert<hw::f16>(*params.data);
  }
}

NEREID_KERNEL(bytes, 256, 1, Probe<ByteData>) {
  const hw::u32 i = threadIdx.x;
  ByteData::Thread& out = params.data->of[i];
  out.permuted = hw::permute_bytes(0xa3a2a1a0, 0xa7a6a5a4, out.selector);
  out.upcast = hw::widen(hw::e4m3{static_cast<hw::u8>(i)});
  const hw::u32 pair = hw::e4m3_pair_to_f16(0xabcd0000 | (255 - i) << 8 | i);
  out.pair[0] = hw::widen(hw::f16{static_cast<hw::u16>(pair)});
  out.pair[1] = hw::widen(hw::f16{static_cast<hw::u16>(pair >> 16)});
  hw::u32 pairs[2];
  hw::e4m3_quad_to_f16(pairs, (255 - i) << 24 | i << 8);
  for (int half = 0; half < 2; ++half)
    out.quad[half] = hw::widen(hw::f16{static_cast<hw::u16>(pairs[half] >> 16)});
  const hw::u32 integers = hw::i8_pair_to_f16(0xabcd0000 | (255 - i) << 8 | i);
  out.integers[0] = hw::widen(hw::f16{static_cast<hw::u16>(integers)});
  out.integers[1] = hw::widen(hw::f16{static_cast<hw::u16>(integers >> 16)});
  const hw::u32 others = hw::i8_pair_to_bf16(0xabcd0000 | (255 - i) << 8 | i);
  out.bf16_integers[0] = hw::float_from_bits(others << 16);
  out.bf16_integers[1] = hw::float_from_bits(others & 0xffff0000);
}

NEREID_KERNEL(quantising, 256, 1, Probe<QuantisingData>) {
  QuantisingData& data = *params.data;
  for (hw::u32 i = threadIdx.x; i < QuantisingData::count; i += blockDim.x) {
    const float* pair = &data.wide[i - i % 2];
    data.e4m3[i] = hw::pack_bytes<hw::e4m3>(pair[0], pair[1]) >> (i % 2 * 8);
    data.e4m3_in_software[i] = hw::e4m3_bits(data.wide[i]);
    data.i8[i] = static_cast<hw::i8>(hw::pack_bytes<hw::i8>(pair[0], pair[1]) >> (i % 2 * 8));
  }
}

NEREID_KERNEL(functions, 32, 1, Probe<FunctionData>) {
  FunctionData::Point& at = params.data->at[blockIdx.x * blockDim.x + threadIdx.x];
  at.exp2 = hw::exp2(at.x);
  at.log2 = hw::log2(at.x);
  at.reciprocal = hw::reciprocal(at.x);
  at.rsqrt = hw::rsqrt(hw::fabs(at.x));
  at.sin = hw::sin(at.x);
  at.cos = hw::cos(at.x);
  at.tanh = hw::rough_tanh(at.x);
  at.fma = hw::fma(at.x, at.y, at.z);
  at.rotated[0] = at.x;
  at.rotated[1] = at.z;
  hw::rotate(at.rotated[0], at.rotated[1], at.y, 0.3F);
  at.fmax = hw::fmax(at.x, at.y);
  at.fabs = hw::fabs(hw::widen(hw::narrow<hw::f32>(at.x)));
  at.floor = hw::floor(at.x);
  at.finite_pair = hw::pack_finite_bf16(at.x, at.y);
  at.next_pattern = hw::float_from_bits(hw::bits_of(at.x) + 1);
}

}  // namespace nereid::test
