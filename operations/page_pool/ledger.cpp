#include "operations/page_pool/ledger.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "operations/arguments.hpp"

namespace nereid {
namespace {

std::uint64_t number_of(SequenceId sequence) { return static_cast<std::uint64_t>(sequence); }

/// How many of the accepted drafts are in their places already. All after them must move.
int drafts_in_place(const Branch& branch) {
  int count = 0;
  while (count < std::ssize(branch.accepted) && branch.accepted[count] == count) ++count;
  return count;
}

int length_after(const Branch& branch, const PageLedger::Entry& entry) {
  return entry.length - branch.drafts + static_cast<int>(branch.accepted.size());
}

}  // namespace

PageLedger::PageLedger(const PagePoolSize& size, int page_size)
    : size_(size), page_size_(page_size) {
  for (const auto& [name, value] : {std::pair("layers", size.layers),
                                    {"pages", size.pages},
                                    {"max_length", size.max_length},
                                    {"max_batch", size.max_batch},
                                    {"max_tokens", size.max_tokens}}) {
    require(value >= 1, "a page pool's {} must be at least 1, but is {}", name, value);
  }
  require(size.sliding_window >= 0,
          "a page pool's sliding_window is the keys that a query sees, or 0 for all, but is {}",
          size.sliding_window);
  require_supported(std::int64_t{size.pages} * page_size <= max_count,
                    "{} pages of {} tokens have more slots than an i32 can count", size.pages,
                    page_size);
  require_supported(std::int64_t{size.max_batch} * std::max(max_pages(), size.layers) <= max_count,
                    "a max_batch of {} is too large for {} layers and sequences of {} pages",
                    size.max_batch, size.layers, max_pages());
  holders_.resize(size.pages);
  leavers_.resize(size.pages);
  left_.reserve(size.pages);
  free_.resize(size.pages);
  std::iota(free_.rbegin(), free_.rend(), 0);
  changes_.entries.reserve(size.max_batch);
  changes_.copies.reserve(size.max_tokens);  // Each copy is for at least one token.
  changes_.moves.reserve(size.max_tokens);
  changes_.move_offsets.reserve(size.max_batch + std::size_t{1});
}

int PageLedger::max_pages() const {
  const int pages = pages_for(size_.max_length);
  return size_.sliding_window != 0 ? pages : std::min(pages, size_.pages);
}

std::size_t PageLedger::most_change_bytes() const {
  return 2 * sizeof(kernel::Copy) * size_.max_tokens +
         sizeof(int) * (size_.max_batch + std::size_t{1});
}

SequenceId PageLedger::add(const Entry& like) {
  auto entry = std::make_unique<Entry>(
      Entry{.pages = {}, .length = like.length, .first_held = like.first_held});
  entry->pages.reserve(max_pages());
  entry->pages.assign(like.pages.begin(), like.pages.end());
  const SequenceId sequence{++last_id_};
  entries_.emplace(sequence, std::move(entry));
  for (const int page : std::span(like.pages).subspan(like.first_held)) ++holders_[page];
  return sequence;
}

void PageLedger::truncate(SequenceId sequence, int length) {
  Entry& entry = entry_of(sequence);
  require(length >= 0 && length <= entry.length,
          "sequence {} has {} tokens, so it cannot be truncated to {}", number_of(sequence),
          entry.length, length);
  if (length != 0) check_window(sequence, entry, length);
  shorten(entry, length);
}

void PageLedger::remove(SequenceId sequence) {
  truncate(sequence, 0);
  entries_.erase(sequence);
}

std::int64_t PageLedger::pages_needed(std::span<const Extension> batch) const {
  const std::span<Entry* const> entries = look_up(batch);
  std::int64_t total = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    const auto [sequence, tokens] = batch[row];
    require(tokens >= 0 && tokens <= size_.max_length - entries[row]->length,
            "sequence {} has {} tokens and max_length is {}, so it cannot grow by {}",
            number_of(sequence), entries[row]->length, size_.max_length, tokens);
    total += tokens;
  }
  require(total <= size_.max_tokens, "the step has {} new tokens, and max_tokens is {}", total,
          size_.max_tokens);

  std::int64_t needed = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    const Entry& entry = *entries[row];
    needed += pages_for(entry.length + batch[row].tokens) - std::ssize(entry.pages);
    needed -= try_leaving(entry, out_of_window(entry));
  }
  return std::max<std::int64_t>(needed + count_copies(batch), 0);
}

const PageLedger::Changes& PageLedger::extend(std::span<const Extension> batch) {
  require_free(pages_needed(batch), "the step");
  // The windows move first, so that the step can reuse what they leave.
  for (Entry* entry : changes_.entries) {
    for (const int end = out_of_window(*entry).end; entry->first_held < end; ++entry->first_held)
      release_page(entry->pages[entry->first_held]);
  }
  for (std::size_t row = 0; row < batch.size(); ++row) {
    Entry& entry = *changes_.entries[row];
    make_private(entry, written_by(batch[row], entry));
    entry.length += batch[row].tokens;
    for (const int pages = pages_for(entry.length); std::ssize(entry.pages) < pages;)
      entry.pages.push_back(take_page());
  }
  return changes_;
}

const PageLedger::Changes& PageLedger::keep(std::span<const Branch> branches) {
  const std::span<Entry* const> entries = look_up(branches);
  std::int64_t total = 0;
  for (std::size_t row = 0; row < branches.size(); ++row) {
    check(branches[row], *entries[row]);
    total += std::ssize(branches[row].accepted);
  }
  require(total <= size_.max_tokens, "the branches have {} accepted drafts, and max_tokens is {}",
          total, size_.max_tokens);
  require_free(count_copies(branches), "keeping branches that forks share");

  changes_.move_offsets.push_back(0);
  for (std::size_t row = 0; row < branches.size(); ++row) {
    const Branch& branch = branches[row];
    Entry& entry = *entries[row];
    make_private(entry, written_by(branch, entry));
    const int first = entry.length - branch.drafts;
    for (int index = drafts_in_place(branch); index < std::ssize(branch.accepted); ++index) {
      changes_.moves.push_back(
          {slot_of(entry, first + branch.accepted[index]), slot_of(entry, first + index)});
    }
    if (const auto end = static_cast<int>(changes_.moves.size());
        end != changes_.move_offsets.back()) {
      changes_.move_offsets.push_back(end);
    }
  }
  // Only now, or one branch could be given a page to write that another has yet to read.
  for (std::size_t row = 0; row < branches.size(); ++row)
    shorten(*entries[row], length_after(branches[row], *entries[row]));
  return changes_;
}

PageLedger::Entry& PageLedger::entry_of(SequenceId sequence) const {
  const auto found = entries_.find(sequence);
  require(found != entries_.end(), "the pool has no sequence {}; it was freed or never allocated",
          number_of(sequence));
  return *found->second;
}

template <class Item>
std::span<PageLedger::Entry* const> PageLedger::look_up(std::span<const Item> batch) const {
  require(std::ssize(batch) <= size_.max_batch, "the step has {} sequences, and max_batch is {}",
          batch.size(), size_.max_batch);
  changes_.entries.clear();
  changes_.copies.clear();
  changes_.moves.clear();
  changes_.move_offsets.clear();
  ++checks_;
  for (const Item& item : batch) {
    Entry& entry = entry_of(item.sequence);
    require(std::exchange(entry.last_check, checks_) != checks_, "sequence {} is in the step twice",
            number_of(item.sequence));
    changes_.entries.push_back(&entry);
  }
  return changes_.entries;
}

void PageLedger::check(const Branch& branch, const Entry& entry) const {
  require(branch.drafts >= 0 && branch.drafts <= entry.length,
          "sequence {} has {} tokens, so {} of them cannot be drafts", number_of(branch.sequence),
          entry.length, branch.drafts);
  int before = -1;
  for (const int draft : branch.accepted) {
    require(draft >= 0 && draft < branch.drafts,
            "sequence {} has {} drafts, so it cannot accept draft {}", number_of(branch.sequence),
            branch.drafts, draft);
    require(draft > before, "the accepted drafts of sequence {} must rise, but {} follows {}",
            number_of(branch.sequence), draft, before);
    before = draft;
  }
  if (length_after(branch, entry) != 0)
    check_window(branch.sequence, entry, entry.length - branch.drafts + drafts_in_place(branch));
}

void PageLedger::check_window(SequenceId sequence, const Entry& entry, int length) const {
  if (first_seen(length) >= entry.first_held) return;
  const int freed = entry.first_held * page_size_;
  fail(ErrorCode::invalid_argument,
       "sequence {} cannot go back to {} tokens: its first {} have left the sliding_window of {} "
       "and were freed, so it must keep at least {}, or none",
       number_of(sequence), length, freed, size_.sliding_window, freed + size_.sliding_window - 1);
}

void PageLedger::require_free(std::int64_t needed, std::string_view what) const {
  if (needed <= free_pages()) return;
  fail(ErrorCode::pool_full,
       "{} needs {} more pages, and {} of the pool's {} are free; free or truncate a sequence, or "
       "take a smaller step",
       what, needed, free_pages(), size_.pages);
}

int PageLedger::pages_for(int length) const {
  return length == 0 ? 0 : (length - 1) / page_size_ + 1;
}

int PageLedger::first_seen(int position) const {
  if (size_.sliding_window == 0 || position < size_.sliding_window) return 0;
  return static_cast<int>(position - size_.sliding_window + 1) / page_size_;
}

PageLedger::PageRange PageLedger::out_of_window(const Entry& entry) const {
  return {entry.first_held, first_seen(entry.length)};
}

PageLedger::PageRange PageLedger::written_by(const Extension& extension, const Entry& entry) const {
  if (extension.tokens == 0) return {};
  return {entry.length / page_size_, static_cast<int>(entry.pages.size())};
}

PageLedger::PageRange PageLedger::written_by(const Branch& branch, const Entry& entry) const {
  const int first = entry.length - branch.drafts + drafts_in_place(branch);
  const int end = length_after(branch, entry);
  if (first == end) return {};
  return {first / page_size_, pages_for(end)};
}

int PageLedger::slot_of(const Entry& entry, int position) const {
  return entry.pages[position / page_size_] * page_size_ + position % page_size_;
}

int PageLedger::try_leaving(const Entry& entry, PageRange range) const {
  int emptied = 0;
  for (int index = range.begin; index < range.end; ++index) {
    const int page = entry.pages[index];
    if (++leavers_[page] == 1) left_.push_back(page);
    if (leavers_[page] == holders_[page]) ++emptied;
  }
  return emptied;
}

template <class Item>
std::int64_t PageLedger::count_copies(std::span<const Item> batch) const {
  std::int64_t copies = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    const Entry& entry = *changes_.entries[row];
    const PageRange range = written_by(batch[row], entry);
    // If all who hold a page write to it, the last one keeps it.
    copies += range.end - range.begin - try_leaving(entry, range);
  }
  for (const int page : left_) leavers_[page] = 0;
  left_.clear();
  return copies;
}

void PageLedger::make_private(Entry& entry, PageRange range) {
  for (int index = range.begin; index < range.end; ++index) {
    if (holders_[entry.pages[index]] == 1) continue;
    const int shared = std::exchange(entry.pages[index], take_page());
    release_page(shared);
    changes_.copies.push_back({shared, entry.pages[index]});
    entry.unchanged = std::min(entry.unchanged, index);
  }
}

void PageLedger::shorten(Entry& entry, int length) {
  const int pages = pages_for(length);
  for (auto index = std::ssize(entry.pages); index > std::max(pages, entry.first_held); --index)
    release_page(entry.pages[index - 1]);
  entry.pages.resize(pages);
  entry.length = length;
  entry.first_held = std::min(entry.first_held, pages);
  entry.unchanged = std::min(entry.unchanged, pages);
}

int PageLedger::take_page() {
  const int page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

void PageLedger::release_page(int page) {
  if (--holders_[page] == 0) free_.push_back(page);
}

}  // namespace nereid
