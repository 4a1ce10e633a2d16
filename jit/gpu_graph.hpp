#pragma once

#include <functional>
#include <memory>

#include "jit/driver.hpp"

namespace nereid::jit {

/// Launches captured on a stream of their own, to be replayed and timed.
class GpuGraph {
 public:
  GpuGraph(CUcontext context, const std::function<void(CUstream)>& work);

  /// Waits for the replay, and gives its microseconds.
  [[nodiscard]] double replay() const;

 private:
  CUcontext context_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> start_;
  std::shared_ptr<CUevent_st> end_;
  std::shared_ptr<CUgraphExec_st> graph_;
};

}  // namespace nereid::jit
