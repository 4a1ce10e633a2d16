// The tensor cores' operands and results lie where PTX says they do. The values are small whole
// numbers, so every product is exact.
#include <cstring>
#include <random>
#include <vector>

#include "support/dtype.hpp"
#include "tests/kernels/matrices.h"
#include "tests/probe.hpp"

namespace nereid::test {
namespace {

struct Cell {
  int row;
  int column;
};

/// The place of a thread's value `i` in the left operand, or in the accumulator. Both are blocks
/// of 8x8 that go down, then across, with 16 rows to each warp.
Cell fragment_cell(int thread, int i) {
  const int lane = thread % 32;
  return {16 * (thread / 32) + lane / 4 + 8 * (i / 2 % 2), 2 * (lane % 4) + i % 2 + 8 * (i / 4)};
}

class Matrix {
 public:
  Matrix(int rows, int columns, unsigned seed) : columns_(columns) {
    std::mt19937 random(seed);
    for (int i = 0; i < rows * columns; ++i) values_.push_back(static_cast<int>(random() % 17) - 8);
  }

  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int at(Cell cell) const { return values_.at(cell.row * columns_ + cell.column); }

  [[nodiscard]] hw::u16 bits(Cell cell, bool is_bf16) const {
    const double value = at(cell);
    hw::u16 bits = 0;
    std::memcpy(&bits, encode(is_bf16 ? Dtype::bf16 : Dtype::f16, {&value, 1}).data(), sizeof bits);
    return bits;
  }

 private:
  int columns_;
  std::vector<int> values_;
};

int product_at(const Matrix& a, const Matrix& b, Cell cell) {
  int sum = 0;
  for (int k = 0; k < a.columns(); ++k) sum += a.at({cell.row, k}) * b.at({k, cell.column});
  return sum;
}

TEST_CASE("hw: ldmatrix spreads four matrices over the lanes, plain or transposed") {
  MatrixLoadData data{};
  for (int row = 0; row < 32; ++row) {
    data.row_of_lane[row] = (7 * row + 3) % 32;
    for (int column = 0; column < 8; ++column) data.rows[row].at[column] = 100 * row + column;
  }
  run_probe({"ampere.cuh", "matrix_loads"}, data);
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int matrix = i / 2;
      const auto half = [&](hw::u32 pair) { return i % 2 == 0 ? pair & 0xffff : pair >> 16; };
      const auto [row, column] = fragment_cell(lane, i % 2);
      CHECK(half(data.plain[lane][matrix]) == 100 * data.row_of_lane[8 * matrix + row] + column);
      CHECK(half(data.transposed[lane][matrix]) ==
            100 * data.row_of_lane[8 * matrix + column] + row);
    }
  }
}

TEST_CASE("hw: mma.sync adds a product to its accumulator") {
  const Matrix a(16, 16, 1);
  const Matrix b(16, 8, 2);
  const Matrix c(16, 8, 3);
  for (const bool is_bf16 : {false, true}) {
    CAPTURE(is_bf16);
    WarpProductData data{};
    data.is_bf16 = is_bf16;
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 8; ++i) data.a[lane][i] = a.bits(fragment_cell(lane, i), is_bf16);
      for (int i = 0; i < 4; ++i) {
        data.b[lane][i] = b.bits({2 * (lane % 4) + i % 2 + 8 * (i / 2), lane / 4}, is_bf16);
        data.d[lane][i] = static_cast<float>(c.at(fragment_cell(lane, i)));
      }
    }
    run_probe({"ampere.cuh", "warp_product"}, data);
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i) {
        const Cell cell = fragment_cell(lane, i);
        CHECK(data.d[lane][i] == product_at(a, b, cell) + c.at(cell));
      }
    }
  }
}

class WarpgroupProduct {
 public:
  WarpgroupProduct(int form, bool accumulate)
      : form_(wgmma_forms[form]), b_(depth, form_.width, 2) {
    data.accumulate = accumulate;
    for (int k = 0; k < depth; ++k) {
      for (int row = 0; row < 64 && !form_.a_in_registers; ++row) {
        data.shared.a[swizzled_offset(row, 2 * k) / 2] = a_.bits({row, k}, form_.is_bf16);
      }
      for (int n = 0; n < form_.width; ++n) {
        const int offset = form_.b_major == hw::Major::k
                               ? swizzled_offset(n, 2 * k)
                               : n / 64 * WgmmaData::slab_bytes + swizzled_offset(k, n % 64 * 2);
        data.shared.b[offset / 2] = b_.bits({k, n}, form_.is_bf16);
      }
    }
    for (int thread = 0; thread < 128; ++thread) {
      for (int i = 0; i < depth / 2 && form_.a_in_registers; ++i) {
        data.a[thread][i] = a_.bits(fragment_cell(thread, i), form_.is_bf16);
      }
      for (float& value : data.d[thread]) value = start;
    }
  }

  /// In the accumulator that begins at this value of each thread's `d`.
  [[nodiscard]] int wrong_values(int first = 0) const {
    int wrong = 0;
    for (int thread = 0; thread < 128; ++thread) {
      for (int i = 0; i < form_.width / 2; ++i) {
        const auto product = static_cast<float>(product_at(a_, b_, fragment_cell(thread, i)));
        if (data.d[thread][first + i] != product + (data.accumulate ? start : 0)) ++wrong;
      }
    }
    return wrong;
  }

  WgmmaData data{};

 private:
  static constexpr int depth = WgmmaData::depth;
  static constexpr float start = 4096;

  WgmmaForm form_;
  Matrix a_{64, depth, 1};
  Matrix b_;
};

TEST_CASE("hw: wgmma multiplies in every dtype, operand place and layout" * needs_hopper()) {
  for (int form = 0; form < std::ssize(wgmma_forms); ++form) {
    for (const bool accumulate : {false, true}) {
      CAPTURE(form);
      CAPTURE(accumulate);
      WarpgroupProduct product(form, accumulate);
      run_probe({"hopper.cuh", fmt::format("product_{}", form), 128}, product.data);
      CHECK(product.wrong_values() == 0);
    }
  }
}

TEST_CASE("hw: wgmma groups end in the order of their commits" * needs_hopper()) {
  WarpgroupProduct product(0, true);
  run_probe({"hopper.cuh", "two_products", 128}, product.data);
  CHECK(product.wrong_values(0) == 0);
  CHECK(product.wrong_values(8) == 0);
}

TEST_CASE("interpreter: a wgmma that is not waited for has no effect" *
          doctest::test_suite("host")) {
  WarpgroupProduct product(0, false);
  run_probe({"hopper.cuh", "early_read", 128}, product.data, interpreter());
  CHECK(product.wrong_values(0) == 0);
  CHECK(product.wrong_values(8) == 64 * 16);
}

}  // namespace
}  // namespace nereid::test
