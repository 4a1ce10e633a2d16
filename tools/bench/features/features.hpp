#pragma once

#include <vector>

#include "operations/trials/workspace.hpp"
#include "tools/bench/features/call.hpp"

namespace nereid::features {

struct Size {
  int batch;
  int length;
};

/// Each operation's calls, one for each feature, on Llama 3 8B's heads in bf16. It owns all that
/// they use.
class Features {
 public:
  explicit Features(const std::shared_ptr<Runtime>& runtime) : runtime_{runtime} {}

  std::vector<Call> prefill(Size size);
  std::vector<Call> paged_prefill(Size size) { return paged(size, size.length); }
  std::vector<Call> paged_decode(Size size) { return paged(size, 1); }
  std::vector<Call> rotary(Size size);
  std::vector<Call> append(Size size);
  std::vector<Call> merge(Size size);

 private:
  using Shape = Workspace::Shape;

  std::vector<Call> paged(Size size, int queries);
  std::vector<std::pair<std::string, const nereid_scoring*>> scorings(int queries, int keys);
  nereid_paged_plan* plan(Dtype kv_dtype);
  nereid_paged_cache cache(int tokens, Dtype dtype);
  const nereid_scales* scales();

  nereid_tensor normal(const Shape& shape, Dtype dtype = Dtype::bf16);
  nereid_tensor integers(const Shape& shape, const std::vector<double>& repeated);

  template <class T>
  T* keep(T value) {
    auto owner = std::make_shared<T>(std::move(value));
    kept_.push_back(owner);
    return owner.get();
  }

  nereid_runtime runtime_;
  Workspace tensors_{*runtime_.value};
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace nereid::features
