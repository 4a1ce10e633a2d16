#pragma once

#include <memory>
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
    int first_held = 0;  ///< The pages before it have left the window, and their ids mean nothing.
    int unchanged = 0;   ///< How many of `pages` are as they were when `StepTables` last set this.
    int list = -1;       ///< For `PageLists`.
    std::uint64_t last_check = 0;  ///< Finds a sequence that is in a batch twice.
  };

  /// What the device must do for a call. It lasts until the next one.
  struct Changes {
    std::vector<Entry*> entries;  ///< In the order of the batch.
    /// Pages to copy first. None is both a source and a target, so they can run together.
    std::vector<kernel::Copy> copies;
    /// Slots to copy next: those of one branch in order, and the branches together.
    std::vector<kernel::Copy> moves;
    std::vector<int> move_offsets;  ///< Where each branch's moves start, then the end.
  };

  /// Throws unless the size is valid.
  PageLedger(const PagePoolSize& size, int page_size);

  [[nodiscard]] const PagePoolSize& size() const { return size_; }
  [[nodiscard]] int max_pages() const;  ///< Of one sequence, with those that have left the window.
  [[nodiscard]] int free_pages() const { return static_cast<int>(free_.size()); }
  [[nodiscard]] const Entry& at(SequenceId sequence) const { return entry_of(sequence); }
  /// The most that the copies and moves of one call can take.
  [[nodiscard]] std::size_t most_change_bytes() const;

  [[nodiscard]] SequenceId add(const Entry& like);
  void truncate(SequenceId sequence, int length);
  void remove(SequenceId sequence);

  /// Throws if the batch is not valid.
  [[nodiscard]] std::int64_t pages_needed(std::span<const Extension> batch) const;
  /// These do all or nothing.
  [[nodiscard]] const Changes& extend(std::span<const Extension> batch);
  [[nodiscard]] const Changes& keep(std::span<const Branch> branches);

 private:
  /// Indices into a sequence's pages.
  struct PageRange {
    int begin = 0;
    int end = 0;
  };

  [[nodiscard]] Entry& entry_of(SequenceId sequence) const;
  /// Begins a call's changes with the entries of its extensions or branches.
  template <class Item>
  std::span<Entry* const> look_up(std::span<const Item> batch) const;
  void check(const Branch& branch, const Entry& entry) const;
  void check_window(SequenceId sequence, const Entry& entry, int length) const;
  void require_free(std::int64_t needed, std::string_view what) const;

  [[nodiscard]] int pages_for(int length) const;
  /// The first page that a query at this position can see.
  [[nodiscard]] int first_seen(int position) const;
  [[nodiscard]] PageRange out_of_window(const Entry& entry) const;
  [[nodiscard]] PageRange written_by(const Extension& extension, const Entry& entry) const;
  [[nodiscard]] PageRange written_by(const Branch& branch, const Entry& entry) const;
  [[nodiscard]] int slot_of(const Entry& entry, int position) const;

  /// A dry run: counts the entry out of these pages, and gives how many nobody then holds.
  [[nodiscard]] int try_leaving(const Entry& entry, PageRange range) const;
  /// Also a dry run, which ends it: how many pages must be copied before the batch writes.
  template <class Item>
  [[nodiscard]] std::int64_t count_copies(std::span<const Item> batch) const;

  void make_private(Entry& entry, PageRange range);
  void shorten(Entry& entry, int length);
  [[nodiscard]] int take_page();
  void release_page(int page);

  PagePoolSize size_;
  int page_size_;
  std::unordered_map<SequenceId, std::unique_ptr<Entry>> entries_;
  std::uint64_t last_id_ = 0;
  std::vector<int> holders_;  // Of each page.
  std::vector<int> free_;
  mutable Changes changes_;
  mutable std::vector<int> leavers_;  // Of each page. All 0 outside a dry run.
  mutable std::vector<int> left_;     // The pages that have leavers.
  mutable std::uint64_t checks_ = 0;
};

}  // namespace nereid
