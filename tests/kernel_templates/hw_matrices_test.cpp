// The tensor cores' operands and results lie where PTX says they do. The values are small whole
// numbers, so every product is exact.
#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "support/dtype.hpp"
#include "tests/kernel_templates/probe.hpp"
#include "tests/kernels/matrices.h"

namespace nereid::test {
namespace {

struct Cell {
  int row;
  int column;
};

/// The place of a thread's value `i` in a left operand with this many values to a register, or with
/// 2, in an accumulator. Each warp has 16 rows, as blocks of 8 that go down, then across.
Cell fragment_cell(int thread, int i, int packed = 2) {
  const int lane = thread % 32;
  const int block = i / packed;
  return {16 * (thread / 32) + lane / 4 + 8 * (block % 2),
          packed * (lane % 4 + 4 * (block / 2)) + i % packed};
}

class Matrix {
 public:
  Matrix(int rows, int columns, unsigned seed) : columns_(columns) {
    std::mt19937 random(seed);
    for (int i = 0; i < rows * columns; ++i) values_.push_back(static_cast<int>(random() % 17) - 8);
  }

  [[nodiscard]] int columns() const { return columns_; }
  [[nodiscard]] int at(Cell cell) const { return values_.at(cell.row * columns_ + cell.column); }

  /// Writes a cell's value as element `index` of `memory`.
  void store(Cell cell, Dtype dtype, void* memory, int index) const {
    const double value = at(cell);
    std::ranges::copy(encode(dtype, {&value, 1}),
                      static_cast<std::byte*>(memory) + index * size_of(dtype));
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
  for (const Dtype dtype : {Dtype::f16, Dtype::bf16, Dtype::f32}) {
    const std::string kernel = fmt::format("mma_{}", dtype);
    CAPTURE(kernel);
    const int packed = 4 / size_of(dtype);
    const Matrix a(16, 8 * packed, 1);
    const Matrix b(8 * packed, 8, 2);
    const Matrix c(16, 8, 3);
    WarpProductData data{};
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4 * packed; ++i)
        a.store(fragment_cell(lane, i, packed), dtype, data.a[lane], i);
      for (int i = 0; i < 2 * packed; ++i) {
        const int k = packed * (lane % 4 + 4 * (i / packed)) + i % packed;
        b.store({k, lane / 4}, dtype, data.b[lane], i);
      }
      for (int i = 0; i < 4; ++i)
        data.d[lane][i] = static_cast<float>(c.at(fragment_cell(lane, i)));
      if (dtype == Dtype::f32) data.a[lane][0] |= 0x1fff;  // TF32 has no use for these bits.
    }
    run_probe({"ampere.cuh", kernel}, data);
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
  WarpgroupProduct(int form, bool accumulate) : form_(wgmma_forms[form]) {
    data.accumulate = accumulate;
    if (!form_.a_in_registers) share_a();
    share_b();
    for (int thread = 0; thread < 128; ++thread) {
      for (int i = 0; i < depth_ / 2 && form_.a_in_registers; ++i) {
        a_.store(fragment_cell(thread, i, 4 / size_of(dtype_)), dtype_, data.a[thread], i);
      }
      std::ranges::fill(data.d[thread], start);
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
  static constexpr float start = 0.5;

  void share_a() {
    for (int k = 0; k < depth_; ++k) {
      for (int row = 0; row < 64; ++row) {
        a_.store({row, k}, dtype_, &data.shared.a[swizzled_offset(row, k * size_of(dtype_))], 0);
      }
    }
  }

  void share_b() {
    for (int k = 0; k < depth_; ++k) {
      for (int n = 0; n < form_.width; ++n) {
        const int offset = form_.b_major == hw::Major::k
                               ? swizzled_offset(n, k * size_of(dtype_))
                               : n / 64 * WgmmaData::slab_bytes + swizzled_offset(k, n % 64 * 2);
        b_.store({k, n}, dtype_, &data.shared.b[offset], 0);
      }
    }
  }

  WgmmaForm form_;
  Dtype dtype_ = std::array{Dtype::f16, Dtype::bf16, Dtype::e4m3}[static_cast<int>(form_.element)];
  int depth_ = 128 / size_of(dtype_);
  Matrix a_{64, depth_, 1};
  Matrix b_{depth_, form_.width, 2};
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
