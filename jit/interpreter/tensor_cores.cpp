#include "jit/interpreter/tensor_cores.hpp"

#include <bit>

#include "kernel_templates/hw/host/float16.h"

namespace nereid::jit::interpreter {
namespace {

using hw::host::Format;

constexpr int height = 16;
constexpr int max_depth = 32;
constexpr int strip = 8;  // Columns of b and d in one accumulator fragment.

using Chunk = std::array<std::uint16_t, 8>;
using Words =
    std::array<std::uint32_t, 8>;  // The 32 bytes along k of a row of a, or a column of b.
using Line = std::array<float, max_depth>;
using LeftMatrix = std::array<Line, height>;
using Strip = std::array<std::array<float, strip>, max_depth>;

int depth_of(Format format) {
  if (format == Format::tf32) return 8;
  return format == Format::e4m3 ? 32 : 16;
}

float value_of(std::uint32_t bits, Format format) {
  if (format == Format::bf16) return hw::host::widen(hw::bf16{static_cast<hw::u16>(bits)});
  if (format == Format::f16) return hw::host::widen(hw::f16{static_cast<hw::u16>(bits)});
  if (format == Format::e4m3) return hw::host::widen(hw::e4m3{static_cast<hw::u8>(bits)});
  return hw::host::float_from_bits(bits & 0xffffe000);
}

Line decode(const Words& words, Format format) {
  const int bits = 256 / depth_of(format);
  Line line;
  for (int k = 0; k < depth_of(format); ++k) {
    line[k] = value_of(words[k * bits / 32] >> (k * bits % 32), format);
  }
  return line;
}

/// `column(n)` gives the words of one column.
template <class Column>
Strip strip_from_columns(Format format, Column column) {
  Strip right;
  for (int n = 0; n < strip; ++n) {
    const Line line = decode(column(n), format);
    for (int k = 0; k < depth_of(format); ++k) right[k][n] = line[k];
  }
  return right;
}

Chunk chunk_at(const SharedMemory& shared, std::uint32_t address) {
  Chunk chunk;
  std::memcpy(chunk.data(), shared.at(address, sizeof chunk, sizeof chunk), sizeof chunk);
  return chunk;
}

template <class Operands>
LeftMatrix left_from_registers(const Lanes<Operands>& lanes, const std::uint32_t* Operands::* a) {
  LeftMatrix left;
  for (int row = 0; row < height; ++row) {
    Words words;
    for (int i = 0; i < 8; ++i) words[i] = (lanes[row % 8 * 4 + i % 4]->*a)[i / 4 * 2 + row / 8];
    left[row] = decode(words, lanes[0]->format);
  }
  return left;
}

/// Updates fragment `index` of every lane's accumulator.
template <class Operands>
void multiply_strip(const Lanes<Operands>& lanes, const LeftMatrix& left, const Strip& right,
                    int index, bool accumulate) {
  const int depth = depth_of(lanes[0]->format);
  for (int row = 0; row < height; ++row) {
    std::array<float, strip> sums{};
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < strip; ++column)
        sums[column] += left[row][k] * right[k][column];
    }
    for (int column = 0; column < strip; ++column) {
      float& d = lanes[row % 8 * 4 + column / 2]->d[4 * index + row / 8 * 2 + column % 2];
      d = accumulate ? d + sums[column] : sums[column];
    }
  }
}

/// A wgmma operand in shared memory, decoded from its descriptor's bits as PTX defines them.
class SharedOperand {
 public:
  SharedOperand(hw::MatrixDescriptor descriptor, const SharedMemory& shared)
      : start_(field(descriptor.low)),
        leading_bytes_(field(descriptor.low >> 16)),
        stride_bytes_(field(descriptor.high)),
        shared_(shared) {
    if (descriptor.high >> 14 != 1U << 16) {
      fail(ErrorCode::device_failed, "wgmma descriptor {:#x} is not for the 128-byte swizzle",
           descriptor.bits());
    }
  }

  /// Sixteen bytes of a line. Lines are rows of a k-major operand, and steps of k otherwise.
  [[nodiscard]] Chunk chunk(int line, int index) const {
    return chunk_at(shared_, hw::swizzled(start_ + line / 8 * stride_bytes_ + line % 8 * 128 +
                                          index / 8 * leading_bytes_ + index % 8 * 16));
  }

  [[nodiscard]] Words k_major_row(int row) const {
    return std::bit_cast<Words>(std::array{chunk(row, 0), chunk(row, 1)});
  }

  [[nodiscard]] Strip columns(int index, hw::Major major, Format format) const {
    if (major == hw::Major::k) {
      return strip_from_columns(format, [&](int n) { return k_major_row(index * strip + n); });
    }
    Strip right;
    for (int k = 0; k < depth_of(format); ++k) {
      const Chunk bits = chunk(k, index);
      for (int n = 0; n < strip; ++n) right[k][n] = value_of(bits[n], format);
    }
    return right;
  }

 private:
  static std::uint32_t field(std::uint32_t bits) { return (bits & 0x3fff) << 4; }

  std::uint32_t start_;
  std::uint32_t leading_bytes_;
  std::uint32_t stride_bytes_;
  const SharedMemory& shared_;
};

}  // namespace

void load_matrices(const Lanes<MatrixLoad>& lanes, const SharedMemory& shared) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<Chunk, 8> rows;
    for (int row = 0; row < 8; ++row) {
      rows[row] = chunk_at(shared, lanes[8 * matrix + row]->row_address);
    }
    const auto element = [&](int row, int column) -> std::uint32_t {
      return lanes[0]->transposed ? rows[column][row] : rows[row][column];
    };
    for (int lane = 0; lane < warp_size; ++lane) {
      const int column = lane % 4 * 2;
      lanes[lane]->matrices[matrix] = element(lane / 4, column) | element(lane / 4, column + 1)
                                                                      << 16;
    }
  }
}

void multiply(const Lanes<WarpProduct>& lanes) {
  const Strip right = strip_from_columns(lanes[0]->format, [&](int n) {
    Words words;
    for (int i = 0; i < 8; ++i) words[i] = lanes[4 * n + i % 4]->b[i / 4];
    return words;
  });
  multiply_strip(lanes, left_from_registers(lanes, &WarpProduct::a), right, 0, true);
}

void multiply(const Lanes<hw::host::AsyncProduct>& lanes, int warp, const SharedMemory& shared) {
  const hw::host::AsyncProduct& product = *lanes[0];
  LeftMatrix left;
  if (product.a_registers != nullptr) {
    left = left_from_registers(lanes, &hw::host::AsyncProduct::a_registers);
  } else {
    const SharedOperand a(product.a, shared);
    for (int row = 0; row < height; ++row) {
      left[row] = decode(a.k_major_row(warp * height + row), product.format);
    }
  }
  const SharedOperand b(product.b, shared);
  for (int index = 0; index < product.width / strip; ++index) {
    multiply_strip(lanes, left, b.columns(index, product.b_major, product.format), index,
                   product.accumulate);
  }
}

}  // namespace nereid::jit::interpreter
