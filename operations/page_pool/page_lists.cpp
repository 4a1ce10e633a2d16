#include "operations/page_pool/page_lists.hpp"

namespace nereid {

PageLists::PageLists(int count) {
  by_index_.reserve(count);
  for (int index = 0; index < count; ++index)
    by_index_.push_back(by_age_.insert(by_age_.end(), {index}));
}

void PageLists::assign(std::span<PageLedger::Entry* const> batch) {
  const auto use = [&](int index) { by_age_.splice(by_age_.end(), by_age_, by_index_[index]); };
  // These go first, so that a sequence that joins takes no list from its own batch.
  for (const PageLedger::Entry* entry : batch) {
    if (entry->list >= 0) use(entry->list);
  }
  for (PageLedger::Entry* entry : batch) {
    if (entry->list >= 0) continue;
    List& oldest = by_age_.front();
    if (oldest.owner != nullptr) oldest.owner->list = -1;
    oldest.owner = entry;
    entry->list = oldest.index;
    entry->unchanged = 0;
    use(oldest.index);
  }
}

void PageLists::release(const PageLedger::Entry& entry) {
  if (entry.list < 0) return;
  by_index_[entry.list]->owner = nullptr;
  by_age_.splice(by_age_.begin(), by_age_, by_index_[entry.list]);
}

}  // namespace nereid
