#include "operations/paged/plan.hpp"

#include <atomic>

#include "autotune/runtime_state.hpp"
#include "operations/untuned.hpp"

namespace nereid {

PagedWorkspace::PagedWorkspace(const PagedShape& shape, std::size_t blocks) {
  constexpr std::size_t room_for_prefixes = std::size_t{32} << 20;
  const auto after = [](std::size_t start, std::size_t bytes) {
    return hw::round_up<std::size_t>(start + bytes, 256);
  };
  const kernel::TileShape tiles{shape.head_dim, value_dim_of(shape), size_of(shape.kv_dtype)};
  const std::size_t slot_bytes =
      std::size_t{1} * shape.q_heads * tiles.partial_row_bytes() *
      hw::ceil_div(tiles.value_dim, kernel::slice_columns(tiles.value_dim));
  if (shape.shared_prefixes) prefix_slots = static_cast<int>(room_for_prefixes / slot_bytes);
  arrivals = after(0, sizeof(kernel::PagedCounters));
  prefix_plan = after(arrivals, blocks * sizeof(hw::u32));
  partials = after(prefix_plan, shape.shared_prefixes ? sizeof(kernel::PrefixPlan) : 0);
  prefill_rows = after(partials, 2 * blocks * kernel::most_range_rows * tiles.partial_row_bytes());
  prefix_rows = after(prefill_rows, blocks * kernel::prefill_rows_each * tiles.partial_row_bytes());
  end = prefix_rows + prefix_slots * slot_bytes;
}

AttentionClass class_of(const PagedShape& shape) {
  require(shape.page_size >= 1, "page_size must be at least 1, but is {}", shape.page_size);
  require_supported(shape.page_size <= 1 << 30 && shape.q_heads <= max_heads,
                    "a paged shape can have pages of 2^30 tokens and 2^20 heads, not {} and {}",
                    shape.page_size, shape.q_heads);
  const AttentionClass usual{shape.dtype,         shape.kv_dtype, usual_out_dtype(shape.dtype),
                             shape.q_heads,       shape.kv_heads, shape.head_dim,
                             value_dim_of(shape), shape.causal,   shape.strided,
                             shape.scale,         shape.scoring};
  usual.check();
  return usual;
}

void check_cache(const PagedShape& shape, const PagedCache& cache) {
  Argument("cache.k", cache.k)
      .has_shape("[pages, kv_heads, page_size, head_dim] as in the plan",
                 {any_size, shape.kv_heads, shape.page_size, shape.head_dim})
      .has_dtype({shape.kv_dtype});
  Argument("cache.v", cache.v)
      .has_shape("[pages, kv_heads, page_size, value_dim] as in the plan",
                 {cache.k.size(0), shape.kv_heads, shape.page_size, value_dim_of(shape)})
      .has_dtype({shape.kv_dtype});
  require(cache.k.size(0) > 0, "the cache must have at least one page");
}

const Selection& PagedPlan::State::select(const JitKernel& kernel, const Key& key,
                                          const Config* config, Stream stream) const {
  const Selection& selection = kernel.select(runtime, key, config, stream);
  require(selection.context() == dispatcher.context(),
          "the plan was made in another context than this stream's; make one plan for each");
  return selection;
}

PagedPlan::PagedPlan(Runtime& runtime, const PagedShape& shape, Stream stream) {
  std::ignore = class_of(shape);
  autotune::Dispatcher& dispatcher = runtime.state().dispatcher(stream);
  jit::Device& device = *dispatcher.device();
  require(!device.is_capturing(stream), "a plan allocates, so make it before the graph capture");
  if (shape.shared_prefixes) prefix_search(shape).load(runtime, stream);
  const PagedWorkspace layout(shape, dispatcher.multiprocessors());
  state_ = std::make_unique<State>(
      State{runtime, dispatcher, shape, device.allocate(layout.end, jit::Placement::device), layout,
            std::static_pointer_cast<kernel::PagedFaults>(
                device.allocate(sizeof(kernel::PagedFaults), jit::Placement::host_mapped))});
  state_->shape.scoring = {};  // It may point at what the caller is about to free.
  *state_->faults = {};
  device.fill(state_->memory.get(), 0, layout.partials, stream);
  device.synchronize(stream);
}

PagedPlan::PagedPlan(PagedPlan&&) noexcept = default;
PagedPlan& PagedPlan::operator=(PagedPlan&&) noexcept = default;
PagedPlan::~PagedPlan() = default;

void PagedPlan::check() {
  std::vector<std::string_view> causes;
  const auto take = [&](hw::u32& flag, std::string_view cause) {
    // Clearing only a flag that is set cannot lose one that the GPU sets meanwhile.
    const std::atomic_ref shared(flag);
    if (shared.load() == 0) return;
    shared.store(0);
    causes.push_back(cause);
  };
  take(state_->faults->length,
       "a length was negative, beyond its block table, bias or mask, or too short for a step's new "
       "tokens, or query offsets ran outside q, so that sequence's output is NaN");
  take(state_->faults->page, "a page id was outside the pool, so that sequence's output is NaN");
  take(state_->faults->slot, "a slot was past the end of the pool, so that token was not appended");
  take(state_->faults->prefix,
       "the block table has changed since find_shared_prefixes, so the output is NaN for a "
       "sequence that no longer has its shared pages");
  take(state_->faults->tree,
       "the tree mask hid queries in a sequence of more than 64, which is too many for a tree, so "
       "those that hid them gave NaN");
  take(state_->faults->nan, "a token or scale was NaN, which the i8 cache has stored as 0");
  require(causes.empty(), "{}", fmt::join(causes, "; "));
}

}  // namespace nereid
