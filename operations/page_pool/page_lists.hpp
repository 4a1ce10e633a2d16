#pragma once

#include <list>
#include <span>
#include <vector>

#include "operations/page_pool/ledger.hpp"

namespace nereid {

/// Decides whose page ids the device keeps. It has `max_batch` lists, and a sequence that needs one
/// takes the one that has gone unused for longest.
class PageLists {
 public:
  explicit PageLists(int count);

  /// Sets each entry's `list`. One that had none has no `unchanged` pages.
  void assign(std::span<PageLedger::Entry* const> batch);
  /// For an entry that is about to be removed.
  void release(const PageLedger::Entry& entry);

 private:
  struct List {
    int index = 0;
    PageLedger::Entry* owner = nullptr;
  };

  std::list<List> by_age_;  // The next to be taken is first.
  std::vector<std::list<List>::iterator> by_index_;
};

}  // namespace nereid
