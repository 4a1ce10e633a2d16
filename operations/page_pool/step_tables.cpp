#include "operations/page_pool/step_tables.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace nereid {
namespace {

template <class T>
std::shared_ptr<T> allocate(jit::Device& device, std::int64_t count, jit::Placement placement) {
  return std::static_pointer_cast<T>(device.allocate(count * sizeof(T), placement));
}

}  // namespace

StepTables::StepTables(jit::Device& device, const PageLedger& ledger, Stream stream)
    : device_(device),
      ledger_(ledger),
      stream_(stream),
      layout_(layout_for(ledger)),
      words_(allocate<int>(device, layout_.end, jit::Placement::device)),
      staged_(allocate<int>(device, stages * layout_.end, jit::Placement::host_mapped)),
      arrived_(allocate<hw::u32>(device, 1, jit::Placement::host_mapped)) {
  *arrived_ = 0;
  std::fill_n(staged_.get(), stages * layout_.end, 0);
  device_.fill(words_.get(), 0, layout_.end * sizeof(int), stream_);
  upload({}, {});
  device_.synchronize(stream_);
}

StepTables::Layout StepTables::layout_for(const PageLedger& ledger) {
  const std::int64_t sequences = ledger.size().max_batch;
  const std::int64_t tokens = ledger.size().max_tokens;
  std::int64_t next = 0;
  const auto take = [&](std::int64_t words) {
    constexpr std::int64_t words_per_line = 32;
    return std::exchange(next, next + hw::round_up(words, words_per_line));
  };
  take(1);
  return {.copies = take(2 * sequences),
          .positions = take(tokens),
          .slots = take(tokens),
          .lengths = take(sequences),
          .query_offsets = take(sequences + 1),
          .page_offsets = take(sequences + 1),
          .block_table = take(sequences * ledger.max_pages()),
          .end = next};
}

int* StepTables::next_stage() {
  if (step_ - std::atomic_ref(*arrived_).load() >= stages) device_.synchronize(stream_);
  int* stage = staged_.get() + ++step_ % stages * layout_.end;
  *stage = static_cast<int>(step_);
  return stage;
}

PagedBatch StepTables::upload(std::span<const Extension> batch,
                              std::span<const kernel::PageCopy> copies) {
  int* stage = next_stage();
  if (!copies.empty()) std::memcpy(stage + layout_.copies, copies.data(), copies.size_bytes());
  const int page_size = ledger_.page_size();
  int tokens = 0;
  int pages = 0;
  for (int row = 0; row < ledger_.size().max_batch; ++row) {
    int length = 0;
    if (row < std::ssize(batch)) {
      const PageLedger::Entry& entry = ledger_.at(batch[row].sequence);
      length = entry.length;
      for (int position = length - batch[row].tokens; position < length; ++position, ++tokens) {
        stage[layout_.positions + tokens] = position;
        stage[layout_.slots + tokens] =
            entry.pages[position / page_size] * page_size + position % page_size;
      }
      std::ranges::copy(entry.pages, stage + layout_.block_table + pages);
      pages += static_cast<int>(entry.pages.size());
    }
    stage[layout_.lengths + row] = length;
    stage[layout_.query_offsets + row + 1] = tokens;
    stage[layout_.page_offsets + row + 1] = pages;
  }
  std::fill_n(stage + layout_.positions + tokens, ledger_.size().max_tokens - tokens, 0);
  std::fill_n(stage + layout_.slots + tokens, ledger_.size().max_tokens - tokens, -1);

  device_.copy(words_.get(), stage, (layout_.block_table + pages) * sizeof(int), stream_);
  device_.copy(arrived_.get(), words_.get(), sizeof(hw::u32), stream_);
  return views(std::ssize(batch), tokens, pages);
}

PagedBatch StepTables::views(std::int64_t sequences, std::int64_t tokens,
                             std::int64_t pages) const {
  const auto view = [&](std::int64_t start, std::int64_t count) {
    return Tensor(words_.get() + start, Dtype::i32, {count});
  };
  return {.positions = view(layout_.positions, tokens),
          .slots = view(layout_.slots, tokens),
          .lengths = view(layout_.lengths, sequences),
          .query_offsets = view(layout_.query_offsets, sequences + 1),
          .page_offsets = view(layout_.page_offsets, sequences + 1),
          .block_table = view(layout_.block_table, pages)};
}

const kernel::PageCopy* StepTables::copies() const {
  return reinterpret_cast<const kernel::PageCopy*>(words_.get() + layout_.copies);
}

}  // namespace nereid
