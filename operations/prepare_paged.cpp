// A paged shape needs the kernels of several operations.
#include "autotune/runtime_state.hpp"
#include "operations/append/operation.hpp"
#include "operations/paged/operation.hpp"
#include "operations/paged/plan.hpp"
#include "operations/untuned.hpp"

namespace nereid {

std::size_t prepare(Runtime& runtime, const PagedShape& shape, const Limits& limits,
                    Stream stream) {
  paged_kernel().prepare(runtime, paged_keys(shape, limits), stream);
  append_kernel().prepare(runtime, append_keys(shape, limits), stream);
  if (shape.shared_prefixes) prefix_search(shape).load(runtime, stream);
  return PagedWorkspace(shape, runtime.state().dispatcher(stream).multiprocessors()).end;
}

}  // namespace nereid
