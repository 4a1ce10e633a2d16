#pragma once

namespace nereid::test {

/// The values of the constant VARIANT.
enum AddVariant : unsigned char {
  right = 1,
  wrong_sum,
  leaves_poison,
  does_not_compile,
  refuses_to_launch,
  right_and_fastest,
  right_and_faster,
};

/// Adds AMOUNT to `values` in place, and keeps what they were in `before`.
struct AddParams {
  float* values;
  float* before;
};

}  // namespace nereid::test
