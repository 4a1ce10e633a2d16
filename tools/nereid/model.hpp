// The calls that a model makes, from its Hugging Face config.json.
#pragma once

#include <string>
#include <vector>

#include "operations/trials/workload.hpp"

namespace nereid::cli {

/// The attention, step, rotary and append calls of one of `tensor_parallel` GPUs, at a few lengths
/// and batch sizes. Several workloads share each shape class.
[[nodiscard]] std::vector<Workload> workloads_of_model(const std::string& path,
                                                       int tensor_parallel);

}  // namespace nereid::cli
