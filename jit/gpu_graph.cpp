#include "jit/gpu_graph.hpp"

#include <exception>

namespace nereid::jit {
namespace {

template <class Object, class... Parameters>
std::shared_ptr<Object> create(CUresult (*make)(Object**, Parameters...),
                               CUresult (*destroy)(Object*), auto... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...), "set up a graph");
  return {object, destroy};
}

}  // namespace

GpuGraph::GpuGraph(CUcontext context, const std::function<void(CUstream)>& work)
    : context_(context) {
  const Driver& cuda = driver();
  const ContextScope scope(context_);
  stream_ = create(cuda.cuStreamCreate, cuda.cuStreamDestroy, CU_STREAM_NON_BLOCKING);
  start_ = create(cuda.cuEventCreate, cuda.cuEventDestroy, CU_EVENT_DEFAULT);
  end_ = create(cuda.cuEventCreate, cuda.cuEventDestroy, CU_EVENT_DEFAULT);

  check(cuda.cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        "begin a capture");
  std::exception_ptr failure;
  try {
    work(stream_.get());
  } catch (...) {
    failure = std::current_exception();  // The capture must end either way.
  }
  CUgraph captured = nullptr;
  const CUresult ended = cuda.cuStreamEndCapture(stream_.get(), &captured);
  const std::unique_ptr<CUgraph_st, decltype(cuda.cuGraphDestroy)> owner(captured,
                                                                         cuda.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  check(ended, "end a capture");
  graph_ = create(cuda.cuGraphInstantiateWithFlags, cuda.cuGraphExecDestroy, captured, 0);
}

double GpuGraph::replay() const {
  const Driver& cuda = driver();
  const ContextScope scope(context_);
  check(cuda.cuEventRecord(start_.get(), stream_.get()), "record an event");
  check(cuda.cuGraphLaunch(graph_.get(), stream_.get()), "launch a graph");
  check(cuda.cuEventRecord(end_.get(), stream_.get()), "record an event");
  check(cuda.cuEventSynchronize(end_.get()), "finish a graph");
  float milliseconds = 0;
  check(cuda.cuEventElapsedTime(&milliseconds, start_.get(), end_.get()), "time a graph");
  return 1e3 * milliseconds;
}

}  // namespace nereid::jit
