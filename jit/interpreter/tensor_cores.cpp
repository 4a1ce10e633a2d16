#include "jit/interpreter/tensor_cores.hpp"

#include <bit>

#include "kernel_templates/hw/host/float16.h"

namespace nereid::jit::interpreter {
namespace {

constexpr int height = 16;
constexpr int depth = 16;
constexpr int strip = 8;  // Columns of b and d in one accumulator fragment.

using Chunk = std::array<std::uint16_t, 8>;
using LeftMatrix = std::array<std::array<float, depth>, height>;
using Strip = std::array<std::array<float, strip>, depth>;

float value_of(std::uint32_t bits, bool is_bf16) {
  const auto low = static_cast<std::uint16_t>(bits);
  return is_bf16 ? hw::host::widen(hw::bf16{low}) : hw::host::widen(hw::f16{low});
}

Chunk chunk_at(const SharedMemory& shared, std::uint32_t address) {
  Chunk chunk;
  std::memcpy(chunk.data(), shared.at(address, sizeof chunk, sizeof chunk), sizeof chunk);
  return chunk;
}

template <class Operands>
LeftMatrix left_from_registers(const Lanes<Operands>& lanes, const std::uint32_t* Operands::* a) {
  LeftMatrix left;
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const std::uint32_t pair = (lanes[lane]->*a)[matrix];
      float* at = &left[lane / 4 + matrix % 2 * 8][lane % 4 * 2 + matrix / 2 * 8];
      at[0] = value_of(pair, lanes[0]->is_bf16);
      at[1] = value_of(pair >> 16, lanes[0]->is_bf16);
    }
  }
  return left;
}

/// Updates fragment `index` of every lane's accumulator.
template <class Operands>
void multiply_strip(const Lanes<Operands>& lanes, const LeftMatrix& left, const Strip& right,
                    int index, bool accumulate) {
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

  /// Eight values of a line. Lines are rows of a k-major operand, and steps of k otherwise.
  [[nodiscard]] Chunk chunk(int line, int index) const {
    return chunk_at(shared_, hw::swizzled(start_ + line / 8 * stride_bytes_ + line % 8 * 128 +
                                          index / 8 * leading_bytes_ + index % 8 * 16));
  }

  [[nodiscard]] std::array<float, depth> k_major_row(int row, bool is_bf16) const {
    const auto bits =
        std::bit_cast<std::array<std::uint16_t, depth>>(std::array{chunk(row, 0), chunk(row, 1)});
    std::array<float, depth> values;
    for (int k = 0; k < depth; ++k) values[k] = value_of(bits[k], is_bf16);
    return values;
  }

  [[nodiscard]] Strip columns(int index, hw::Major major, bool is_bf16) const {
    Strip right;
    for (int column = 0; major == hw::Major::k && column < strip; ++column) {
      const auto values = k_major_row(index * strip + column, is_bf16);
      for (int k = 0; k < depth; ++k) right[k][column] = values[k];
    }
    for (int k = 0; major == hw::Major::n && k < depth; ++k) {
      const Chunk bits = chunk(k, index);
      for (int column = 0; column < strip; ++column) {
        right[k][column] = value_of(bits[column], is_bf16);
      }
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
  Strip right;
  for (int lane = 0; lane < warp_size; ++lane) {
    for (int i = 0; i < 4; ++i) {
      right[lane % 4 * 2 + i / 2 * 8 + i % 2][lane / 4] =
          value_of(lanes[lane]->b[i / 2] >> (i % 2 * 16), lanes[0]->is_bf16);
    }
  }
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
      left[row] = a.k_major_row(warp * height + row, product.is_bf16);
    }
  }
  const SharedOperand b(product.b, shared);
  for (int index = 0; index < product.width / strip; ++index) {
    multiply_strip(lanes, left, b.columns(index, product.b_major, product.is_bf16), index,
                   product.accumulate);
  }
}

}  // namespace nereid::jit::interpreter
