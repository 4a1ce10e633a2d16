#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "kernel_templates/page_pool/params.h"
#include "nereid/page_pool.hpp"

namespace nereid {

/// Which sequence holds which page. It knows nothing of the device.
class PageLedger {
 public:
  struct Entry {
    std::vector<int> pages;  ///< With room for the longest sequence, so growing allocates nothing.
    int length = 0;
    mutable std::uint64_t last_check = 0;  ///< Finds a sequence that is in a batch twice.
  };

  /// Throws unless the size is valid.
  PageLedger(const PagePoolSize& size, int page_size);

  [[nodiscard]] const PagePoolSize& size() const { return size_; }
  [[nodiscard]] int page_size() const { return page_size_; }
  [[nodiscard]] int max_pages() const;  ///< Of one sequence.
  [[nodiscard]] int free_pages() const { return static_cast<int>(free_.size()); }
  [[nodiscard]] const Entry& at(SequenceId sequence) const;

  [[nodiscard]] SequenceId add(const Entry& like);
  void truncate(SequenceId sequence, int length);
  void remove(SequenceId sequence);

  /// Throws if the batch is not valid.
  [[nodiscard]] std::int64_t pages_needed(std::span<const Extension> batch) const;
  /// Does all or nothing. Gives the copies to make before any token is written. No page is both a
  /// source and a target, so they can run together.
  [[nodiscard]] std::span<const kernel::PageCopy> extend(std::span<const Extension> batch);

 private:
  void check(std::span<const Extension> batch) const;
  [[nodiscard]] std::int64_t pages_for(std::int64_t length) const;
  [[nodiscard]] bool writes_last_page(const Extension& extension) const;
  [[nodiscard]] int take_page();

  PagePoolSize size_;
  int page_size_;
  std::unordered_map<SequenceId, Entry> entries_;
  std::uint64_t last_id_ = 0;
  std::vector<int> holders_;  // Of each page.
  std::vector<int> free_;
  std::vector<kernel::PageCopy> copies_;
  mutable std::vector<int> writers_;  // Of each page. All 0 outside `pages_needed`.
  mutable std::uint64_t checks_ = 0;
};

}  // namespace nereid
