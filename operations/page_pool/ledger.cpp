#include "operations/page_pool/ledger.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "operations/arguments.hpp"

namespace nereid {
namespace {

std::uint64_t number_of(SequenceId sequence) { return static_cast<std::uint64_t>(sequence); }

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
  require_supported(std::int64_t{size.pages} * page_size <= max_count,
                    "{} pages of {} tokens have more slots than an i32 can count", size.pages,
                    page_size);
  require_supported(std::int64_t{size.max_batch} * std::max(max_pages(), size.layers) <= max_count,
                    "a max_batch of {} is too large for {} layers and sequences of {} pages",
                    size.max_batch, size.layers, max_pages());
  holders_.resize(size.pages);
  writers_.resize(size.pages);
  free_.resize(size.pages);
  std::iota(free_.rbegin(), free_.rend(), 0);
  copies_.reserve(size.max_batch);
}

int PageLedger::max_pages() const {
  return static_cast<int>(std::min<std::int64_t>(pages_for(size_.max_length), size_.pages));
}

const PageLedger::Entry& PageLedger::at(SequenceId sequence) const {
  const auto found = entries_.find(sequence);
  require(found != entries_.end(), "the pool has no sequence {}; it was freed or never allocated",
          number_of(sequence));
  return found->second;
}

SequenceId PageLedger::add(const Entry& like) {
  Entry entry{.pages = {}, .length = like.length};
  entry.pages.reserve(max_pages());
  entry.pages.assign(like.pages.begin(), like.pages.end());
  const SequenceId sequence{++last_id_};
  entries_.emplace(sequence, std::move(entry));
  for (const int page : like.pages) ++holders_[page];
  return sequence;
}

void PageLedger::truncate(SequenceId sequence, int length) {
  require(length >= 0 && length <= at(sequence).length,
          "sequence {} has {} tokens, so it cannot be truncated to {}", number_of(sequence),
          at(sequence).length, length);
  Entry& entry = entries_.at(sequence);
  entry.length = length;
  for (; std::ssize(entry.pages) > pages_for(length); entry.pages.pop_back()) {
    if (--holders_[entry.pages.back()] == 0) free_.push_back(entry.pages.back());
  }
}

void PageLedger::remove(SequenceId sequence) {
  truncate(sequence, 0);
  entries_.erase(sequence);
}

std::int64_t PageLedger::pages_needed(std::span<const Extension> batch) const {
  check(batch);
  std::int64_t needed = 0;
  for (const Extension& extension : batch) {
    const Entry& entry = at(extension.sequence);
    needed += pages_for(entry.length + extension.tokens) - std::ssize(entry.pages);
    // If all who hold a page write to it, the last one keeps it.
    if (writes_last_page(extension) &&
        ++writers_[entry.pages.back()] < holders_[entry.pages.back()]) {
      ++needed;
    }
  }
  for (const Extension& extension : batch) {
    if (writes_last_page(extension)) writers_[at(extension.sequence).pages.back()] = 0;
  }
  return needed;
}

std::span<const kernel::PageCopy> PageLedger::extend(std::span<const Extension> batch) {
  if (const std::int64_t needed = pages_needed(batch); needed > free_pages()) {
    fail(ErrorCode::pool_full,
         "the step needs {} more pages, and {} of the pool's {} are free; free or truncate a "
         "sequence, or take a smaller step",
         needed, free_pages(), size_.pages);
  }
  copies_.clear();
  for (const Extension& extension : batch) {
    Entry& entry = entries_.at(extension.sequence);
    if (writes_last_page(extension) && holders_[entry.pages.back()] > 1) {
      const int shared = std::exchange(entry.pages.back(), take_page());
      --holders_[shared];
      copies_.push_back({shared, entry.pages.back()});
    }
    entry.length += extension.tokens;
    while (std::ssize(entry.pages) < pages_for(entry.length)) entry.pages.push_back(take_page());
  }
  return copies_;
}

void PageLedger::check(std::span<const Extension> batch) const {
  require(std::ssize(batch) <= size_.max_batch, "the step has {} sequences, and max_batch is {}",
          batch.size(), size_.max_batch);
  ++checks_;
  std::int64_t total = 0;
  for (const auto& [sequence, tokens] : batch) {
    const Entry& entry = at(sequence);
    require(std::exchange(entry.last_check, checks_) != checks_, "sequence {} is in the step twice",
            number_of(sequence));
    require(tokens >= 0 && tokens <= size_.max_length - entry.length,
            "sequence {} has {} tokens and max_length is {}, so it cannot grow by {}",
            number_of(sequence), entry.length, size_.max_length, tokens);
    total += tokens;
  }
  require(total <= size_.max_tokens, "the step has {} new tokens, and max_tokens is {}", total,
          size_.max_tokens);
}

std::int64_t PageLedger::pages_for(std::int64_t length) const {
  return hw::ceil_div<std::int64_t>(length, page_size_);
}

bool PageLedger::writes_last_page(const Extension& extension) const {
  return extension.tokens > 0 && at(extension.sequence).length % page_size_ != 0;
}

int PageLedger::take_page() {
  const int page = free_.back();
  free_.pop_back();
  holders_[page] = 1;
  return page;
}

}  // namespace nereid
