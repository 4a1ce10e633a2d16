#include "nereid/page_pool.hpp"

#include "autotune/runtime_state.hpp"
#include "nereid/buffer.hpp"
#include "operations/page_pool/step_tables.hpp"
#include "operations/paged/plan.hpp"
#include "operations/untuned.hpp"
#include "support/fail.hpp"

namespace nereid {

struct PagePool::State {
  State(Runtime& runtime, const PagedShape& shape, const PagePoolSize& size, Stream stream)
      : dispatcher(runtime.state().dispatcher(stream)),
        copy_kernel(page_copy(shape).load(runtime, stream)),
        stream(stream),
        ledger(size, shape.page_size),
        k(runtime, shape.kv_dtype,
          {size.layers, size.pages, shape.kv_heads, shape.page_size, shape.head_dim}, stream),
        v(runtime, shape.kv_dtype,
          {size.layers, size.pages, shape.kv_heads, shape.page_size, value_dim_of(shape)}, stream),
        tables(*dispatcher.device(), ledger, stream) {}

  autotune::Dispatcher& dispatcher;
  const Selection& copy_kernel;
  Stream stream;
  PageLedger ledger;
  Buffer k;
  Buffer v;
  StepTables tables;
};

PagePool::PagePool(Runtime& runtime, const PagedShape& shape, const PagePoolSize& size,
                   Stream stream) {
  std::ignore = class_of(shape);
  require(!runtime.state().dispatcher(stream).device()->is_capturing(stream),
          "a page pool allocates, so make it before the graph capture");
  state_ = std::make_unique<State>(runtime, shape, size, stream);
}

PagePool::PagePool(PagePool&&) noexcept = default;
PagePool& PagePool::operator=(PagePool&&) noexcept = default;
PagePool::~PagePool() = default;

PagedCache PagePool::cache(int layer) const {
  const int layers = state_->ledger.size().layers;
  require(layer >= 0 && layer < layers, "the pool has {} layers, so there is no layer {}", layers,
          layer);
  return {state_->k.view().select(0, layer), state_->v.view().select(0, layer)};
}

SequenceId PagePool::allocate() { return state_->ledger.add({}); }

SequenceId PagePool::fork(SequenceId parent) {
  return state_->ledger.add(state_->ledger.at(parent));
}

void PagePool::truncate(SequenceId sequence, int length) {
  state_->ledger.truncate(sequence, length);
}

void PagePool::free(SequenceId sequence) { state_->ledger.remove(sequence); }

PagedBatch PagePool::extend(std::span<const Extension> batch) {
  State& state = *state_;
  require(!state.dispatcher.device()->is_capturing(state.stream),
          "extend works on the host, so a graph cannot replay it; capture with padded_batch, and "
          "extend before each replay");
  const std::span<const kernel::PageCopy> copies = state.ledger.extend(batch);
  const PagedBatch step = state.tables.upload(batch, copies);
  if (!copies.empty()) {
    const kernel::CopyPagesParams params{.k = state.k.view().data(),
                                         .v = state.v.view().data(),
                                         .copies = state.tables.copies(),
                                         .layers = static_cast<hw::u32>(state.ledger.size().layers),
                                         .pages = static_cast<hw::u32>(state.ledger.size().pages)};
    state.copy_kernel.launch({std::ssize(copies) * params.layers}, {by_value(params)},
                             state.stream);
  }
  return step;
}

PagedBatch PagePool::padded_batch(int sequences, int tokens) const {
  const PagePoolSize& size = state_->ledger.size();
  require(sequences >= 0 && sequences <= size.max_batch && tokens >= 0 && tokens <= size.max_tokens,
          "a batch has 0 to {} sequences and 0 to {} tokens, not {} and {}", size.max_batch,
          size.max_tokens, sequences, tokens);
  return state_->tables.views(sequences, tokens,
                              std::int64_t{sequences} * state_->ledger.max_pages());
}

int PagePool::length(SequenceId sequence) const { return state_->ledger.at(sequence).length; }

int PagePool::free_pages() const { return state_->ledger.free_pages(); }

std::int64_t PagePool::pages_needed(std::span<const Extension> batch) const {
  return state_->ledger.pages_needed(batch);
}

}  // namespace nereid
