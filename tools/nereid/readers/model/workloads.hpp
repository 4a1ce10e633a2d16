// The calls that a model makes, from its Hugging Face config.json.
#pragma once

#include <cstdint>
#include <vector>

#include "operations/trials/workload.hpp"
#include "tools/nereid/readers/model/layers.hpp"

namespace nereid::cli {

enum class Lengths : std::uint8_t {
  to_tune,   ///< One in each range of sizes that has a config of its own.
  to_check,  ///< One for each kind of call, short enough for the interpreter.
};

/// The attention, step, rotary and append calls of one GPU, at a few lengths
/// and batch sizes. Several workloads share each shape class.
[[nodiscard]] std::vector<Workload> workloads_of_model(const ModelShape& model,
                                                       Lengths lengths = Lengths::to_tune);

}  // namespace nereid::cli
