#include "operations/page_pool/step_tables.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace nereid {
namespace {

/// Enough blocks for each sequence that a few long ones do not leave the copy to a few threads.
int blocks_per_sequence(int most_entries) {
  constexpr int entries_per_block = 16 * kernel::page_pool_threads;
  constexpr int most_blocks = 32;
  return std::min(std::max(most_entries - 1, 0) / entries_per_block + 1, most_blocks);
}

}  // namespace

StepTables::StepTables(jit::Device& device, const Selection& writer, const PageLedger& ledger,
                       Stream stream)
    : writer_(writer), stream_(stream), lists_(ledger.size().max_batch) {
  const std::int64_t sequences = ledger.size().max_batch;
  const std::int64_t tokens = ledger.size().max_tokens;
  kernel::StepTensors& step = params_.step;
  const std::array parts = {std::pair(&step.positions, tokens),
                            std::pair(&step.slots, tokens),
                            std::pair(&step.lengths, sequences),
                            std::pair(&step.query_offsets, sequences + 1),
                            std::pair(&step.page_offsets, sequences + 1),
                            std::pair(&step.block_table, sequences * ledger.max_pages()),
                            std::pair(&params_.page_lists, sequences * ledger.max_pages())};
  constexpr std::int64_t words_per_line = 32;
  std::size_t bytes = 0;
  for (const auto& [address, words] : parts)
    bytes += hw::round_up(words, words_per_line) * sizeof(int);
  memory_ = device.allocate(bytes, jit::Placement::device);
  device.fill(memory_.get(), 0, bytes, stream_);
  int* next = static_cast<int*>(memory_.get());
  for (const auto& [address, words] : parts)
    *address = std::exchange(next, next + hw::round_up(words, words_per_line));
  device.fill(step.slots, 0xff, tokens * sizeof(int), stream_);

  params_.max_batch = ledger.size().max_batch;
  params_.max_pages = ledger.max_pages();
  sequences_.reserve(sequences);
  last_sequences_.reserve(sequences);
}

std::size_t StepTables::most_upload_bytes(const PageLedger& ledger) {
  return ledger.size().max_batch *
         (sizeof(kernel::StepSequence) + ledger.max_pages() * sizeof(int));
}

PagedBatch StepTables::write(std::span<const Extension> batch,
                             std::span<PageLedger::Entry* const> entries, Uploads& upload) {
  lists_.assign(entries);
  std::swap(sequences_, last_sequences_);
  sequences_.clear();
  params_.earlier_tokens = std::exchange(params_.tokens, 0);
  params_.pages = 0;
  params_.new_pages = upload.add<int>({});
  int new_ids = 0;
  int most_entries = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    PageLedger::Entry& entry = *entries[row];
    const auto pages = static_cast<int>(entry.pages.size());
    kernel::StepSequence sequence{.length = entry.length,
                                  .tokens = batch[row].tokens,
                                  .first_token = params_.tokens,
                                  .table_start = params_.pages,
                                  .list = entry.list,
                                  .first_stale = 0,
                                  .first_held = entry.first_held,
                                  .first_new = std::max(entry.unchanged, entry.first_held),
                                  .new_ids_start = new_ids};
    // With no page unchanged, the list may have been another sequence's.
    if (entry.unchanged != 0) sequence.first_stale = first_stale(row, sequence);
    sequences_.push_back(sequence);
    upload.add<int>(std::span(entry.pages).subspan(sequence.first_new));
    entry.unchanged = pages;
    new_ids += pages - sequence.first_new;
    params_.tokens += sequence.tokens;
    params_.pages += pages;
    most_entries = std::max({most_entries, sequence.tokens, pages - sequence.first_stale});
  }
  params_.sequences = upload.add<kernel::StepSequence>(sequences_);
  params_.receipt = upload.send();
  writer_.launch({std::ssize(batch) + 1, blocks_per_sequence(most_entries)}, {by_value(params_)},
                 stream_);
  return views(std::ssize(batch), params_.tokens, params_.pages);
}

int StepTables::first_stale(std::size_t row, const kernel::StepSequence& now) const {
  if (row >= last_sequences_.size()) return 0;
  const kernel::StepSequence& last = last_sequences_[row];
  if (last.list != now.list || last.table_start != now.table_start) return 0;
  return last.first_held == now.first_held ? now.first_new : last.first_held;
}

PagedBatch StepTables::views(std::int64_t sequences, std::int64_t tokens,
                             std::int64_t pages) const {
  const auto view = [](int* start, std::int64_t count) {
    return Tensor(start, Dtype::i32, {count});
  };
  const kernel::StepTensors& step = params_.step;
  return {.positions = view(step.positions, tokens),
          .slots = view(step.slots, tokens),
          .lengths = view(step.lengths, sequences),
          .query_offsets = view(step.query_offsets, sequences + 1),
          .page_offsets = view(step.page_offsets, sequences + 1),
          .block_table = view(step.block_table, pages)};
}

}  // namespace nereid
