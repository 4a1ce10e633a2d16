#include "bindings/python/src/outputs.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace nereid::python {
namespace {

/// What `_interop.quick_allocators` gives.
struct Allocators {
  nb::handle tensor_type;
  nb::handle on_cpu;
  nb::handle on_current_gpu;
  nb::handle current_gpu;  ///< None if there is no choice.
};

/// It calls Python, which may wait for the GIL, so it cannot be a static initialiser.
const Allocators& allocators() {
  static Allocators known;
  if (!known.tensor_type) {
    const nb::handle all = interop("quick_allocators")().release();
    known = {all[0], all[1], all[2], all[3]};
  }
  return known;
}

/// Makes tuples, and keeps the last, since a model's layers ask for the same. The GIL guards it.
class TupleMaker {
 public:
  nb::object operator()(std::span<const std::int64_t> numbers) {
    if (!tuple_ || !std::ranges::equal(numbers, numbers_)) {
      nb::list items;
      for (const std::int64_t number : numbers) items.append(number);
      const nb::handle made = nb::tuple(items).release();
      numbers_.assign(numbers.begin(), numbers.end());
      std::exchange(tuple_, made).dec_ref();
    }
    return nb::borrow(tuple_);
  }

 private:
  std::vector<std::int64_t> numbers_;
  nb::handle tuple_;
};

/// The shape and strides that `_interop.output_like` gives.
Tensor dense_like(const Tensor& q, const Tensor& v, bool heads_first) {
  const int rank = q.rank();
  if (heads_first && q.stride(rank - 2) > q.stride(rank - 3))
    return dense_like(q.transpose(rank - 3, rank - 2), v, false).transpose(rank - 3, rank - 2);
  std::array<std::int64_t, Tensor::max_rank> shape{};
  std::ranges::copy(q.shape(), shape.begin());
  shape[rank - 1] = v.shape().back();
  return {nullptr, q.dtype(), std::span(shape).first(rank)};
}

bool is_quick(const Imported& q, int gpu) {
  if (q.view.rank() < 3 || size_of(q.view.dtype()) == 1 || !is_torch(q.object)) return false;
  const Allocators& torch = allocators();
  return q.object.type().is(torch.tensor_type) && (gpu == no_gpu || torch.current_gpu.is_none() ||
                                                   nb::cast<int>(torch.current_gpu()) == gpu);
}

}  // namespace

nb::object output_like(const Imported& q, const Imported& v, bool heads_first, int gpu) {
  if (!is_quick(q, gpu)) return interop("output_like")(q.object, v.object, heads_first);
  static std::array<nb::handle, UINT8_MAX + 1> dtypes;  // torch's, by ours. The GIL guards them.
  nb::handle& dtype = dtypes[static_cast<std::uint8_t>(q.view.dtype())];
  if (!dtype) dtype = nb::getattr(q.object, "dtype").release();
  static TupleMaker shape;
  static TupleMaker strides;
  const Tensor out = dense_like(q.view, v.view, heads_first);
  const nb::handle allocate = gpu == no_gpu ? allocators().on_cpu : allocators().on_current_gpu;
  return allocate(shape(out.shape()), strides(out.strides()), dtype);
}

}  // namespace nereid::python
