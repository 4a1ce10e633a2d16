// One suite serves both the GPU, where there is one, and the interpreter.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "nereid/nereid.hpp"
#include "nereid/trial.hpp"
#include "operations/trials/workspace.hpp"
#include "support/embedded.hpp"

namespace nereid::test {

/// False under NEREID_INTERPRET too.
[[nodiscard]] bool on_gpu();

/// Use as `TEST_CASE("..." * needs_gpu())`, so that the test is reported as skipped without one.
[[nodiscard]] inline doctest::skip needs_gpu() { return {!on_gpu()}; }

/// Skips a test on a GPU that is no Hopper, or in an interpreter that acts as one.
[[nodiscard]] doctest::skip needs_hopper();

/// Holds the test program and the `nereid` command.
[[nodiscard]] std::filesystem::path program_folder();

/// tests/kernels/ and tests/fixtures/, embedded so that the suite runs without its sources.
[[nodiscard]] const FileSet& test_files();

/// For the GPU or the interpreter, with a kernel cache beside the test program.
[[nodiscard]] RuntimeOptions options();

/// Shared by the tests that need no options of their own, so that each kernel is loaded once.
[[nodiscard]] Runtime& runtime();

/// The interpreter, even where there is a GPU. Its tests belong to the suite "host", as do all
/// that give the same result on every machine.
[[nodiscard]] Runtime& interpreter();

void check_words(std::string_view text, std::initializer_list<std::string_view> words);

/// The call must throw an `Error` with this code, whose message has all these words.
void check_error(ErrorCode code, std::initializer_list<std::string_view> words,
                 const std::function<void()>& call);

void check_accuracy(const Accuracy& accuracy);

}  // namespace nereid::test
