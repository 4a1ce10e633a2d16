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
        move_kernel(token_move(shape).load(runtime, stream)),
        stream(stream),
        ledger(size, shape.page_size),
        k(runtime, shape.kv_dtype,
          {size.layers, size.pages, shape.kv_heads, shape.page_size, shape.head_dim}, stream),
        v(runtime, shape.kv_dtype,
          {size.layers, size.pages, shape.kv_heads, shape.page_size, value_dim_of(shape)}, stream),
        uploads(*dispatcher.device(),
                ledger.most_change_bytes() + StepTables::most_upload_bytes(ledger), stream),
        tables(*dispatcher.device(), step_writer(shape).load(runtime, stream), ledger, stream) {
    dispatcher.device()->synchronize(stream);  // A graph may be warmed up on another stream.
  }

  [[nodiscard]] bool is_capturing() const { return dispatcher.device()->is_capturing(stream); }

  [[nodiscard]] kernel::PoolLayers layers() const {
    return {.k = k.view().data(),
            .v = v.view().data(),
            .layers = static_cast<hw::u32>(ledger.size().layers),
            .pages = static_cast<hw::u32>(ledger.size().pages)};
  }

  /// `copies` is on the device.
  void copy_pages(const kernel::Copy* copies, std::int64_t count) const {
    if (count == 0) return;
    const kernel::CopyPagesParams params{.pool = layers(), .copies = copies};
    copy_kernel.launch({count * params.pool.layers}, {by_value(params)}, stream);
  }

  autotune::Dispatcher& dispatcher;
  const Selection& copy_kernel;
  const Selection& move_kernel;
  Stream stream;
  PageLedger ledger;
  Buffer k;
  Buffer v;
  Uploads uploads;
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

void PagePool::keep_branches(std::span<const Branch> branches) {
  State& state = *state_;
  require(!state.is_capturing(),
          "keep_branches works on the host, so a graph cannot replay it; call it between replays");
  const PageLedger::Changes& changes = state.ledger.keep(branches);
  if (changes.moves.empty()) return;
  state.uploads.begin();
  const auto* copies = state.uploads.add<kernel::Copy>(changes.copies);
  const kernel::MoveTokensParams params{.pool = state.layers(),
                                        .moves = state.uploads.add<kernel::Copy>(changes.moves),
                                        .offsets = state.uploads.add<int>(changes.move_offsets),
                                        .receipt = state.uploads.send()};
  state.copy_pages(copies, std::ssize(changes.copies));
  state.move_kernel.launch({(std::ssize(changes.move_offsets) - 1) * params.pool.layers},
                           {by_value(params)}, state.stream);
}

void PagePool::free(SequenceId sequence) {
  state_->tables.forget(state_->ledger.at(sequence));
  state_->ledger.remove(sequence);
}

PagedBatch PagePool::extend(std::span<const Extension> batch) {
  State& state = *state_;
  require(!state.is_capturing(),
          "extend works on the host, so a graph cannot replay it; capture with padded_batch, and "
          "extend before each replay");
  const PageLedger::Changes& changes = state.ledger.extend(batch);
  state.uploads.begin();
  const auto* copies = state.uploads.add<kernel::Copy>(changes.copies);
  const PagedBatch step = state.tables.write(batch, changes.entries, state.uploads);
  state.copy_pages(copies, std::ssize(changes.copies));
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
