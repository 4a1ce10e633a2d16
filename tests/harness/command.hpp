// Fixtures that run the `nereid` command as a process.
#pragma once

#include <iterator>
#include <sstream>

#include <nlohmann/json.hpp>

#include "tests/harness/sandbox.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {

using nlohmann::json;

struct Command : Sandbox {
  Words variables;

  static Words split(const std::string& line) {
    std::istringstream words(line);
    return {std::istream_iterator<std::string>(words), {}};
  }

  [[nodiscard]] ProcessResult nereid(const Words& arguments) const {
    return run("nereid", arguments, variables);
  }

  [[nodiscard]] json json_of(Words arguments, int status = 0) const {
    arguments.emplace_back("--json");
    const ProcessResult result = nereid(arguments);
    REQUIRE_MESSAGE(result.status == status, result.errors);
    return json::parse(result.output);
  }

  void check_refused(const Words& arguments, std::initializer_list<std::string_view> words) const {
    const ProcessResult result = nereid(arguments);
    CHECK_MESSAGE(result.status == 2, result.errors);
    CHECK(result.output == "");
    check_words(result.errors, words);
  }

  [[nodiscard]] std::string workloads(std::initializer_list<std::string_view> lines) const {
    std::string text;
    for (const std::string_view line : lines) text += line;
    return write("workloads.csv", text);
  }
};

struct Interpreted : Command {
  Interpreted() { variables = {"NEREID_INTERPRET=1"}; }
};

struct WithoutGpu : Command {
  WithoutGpu() { variables = {"NEREID_INTERPRET=0", "CUDA_VISIBLE_DEVICES="}; }
};

}  // namespace nereid::test
