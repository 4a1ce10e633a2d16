// One suite serves both the GPU, where there is one, and the interpreter.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "autotune/trial.hpp"
#include "kernel_templates/trial/workspace.hpp"
#include "nereid/nereid.hpp"

namespace nereid::test {

/// False under NEREID_INTERPRET too.
[[nodiscard]] bool on_gpu();

/// Use as `TEST_CASE("..." * needs_gpu())`, so that the test is reported as skipped without one.
[[nodiscard]] inline doctest::skip needs_gpu() { return {!on_gpu()}; }

/// For the GPU or the interpreter, with a kernel cache beside the test program.
[[nodiscard]] RuntimeOptions options();

/// Shared by the tests that need no options of their own, so that each kernel is loaded once.
[[nodiscard]] Runtime& runtime();

/// The call must throw an `Error` with this code, whose message has all these words.
void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call);

void check_accuracy(const autotune::Accuracy& accuracy);

}  // namespace nereid::test
