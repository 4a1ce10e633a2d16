#pragma once

#include <memory>
#include <span>

#include "jit/device.hpp"
#include "operations/page_pool/ledger.hpp"

namespace nereid {

/// A step's tensors, in one block of device memory that a single copy updates.
class StepTables {
 public:
  StepTables(jit::Device& device, const PageLedger& ledger, Stream stream);

  /// Describes a batch that the ledger has just extended. It waits for the stream only if that is
  /// `stages` steps behind.
  PagedBatch upload(std::span<const Extension> batch, std::span<const kernel::PageCopy> copies);

  [[nodiscard]] PagedBatch views(std::int64_t sequences, std::int64_t tokens,
                                 std::int64_t pages) const;
  /// On the device.
  [[nodiscard]] const kernel::PageCopy* copies() const;

 private:
  static constexpr int stages = 4;

  /// Where each part starts, in words. Word 0 is the step's number. The block table is last, so
  /// that only the part in use is copied.
  struct Layout {
    std::int64_t copies, positions, slots, lengths, query_offsets, page_offsets, block_table, end;
  };

  [[nodiscard]] static Layout layout_for(const PageLedger& ledger);
  [[nodiscard]] int* next_stage();

  jit::Device& device_;
  const PageLedger& ledger_;
  Stream stream_;
  Layout layout_;
  std::shared_ptr<int> words_;
  std::shared_ptr<int> staged_;       // Pinned, so that a copy from it does not hold the host up.
  std::shared_ptr<hw::u32> arrived_;  // The number of the last step that has left its stage.
  hw::u32 step_ = 0;
};

}  // namespace nereid
