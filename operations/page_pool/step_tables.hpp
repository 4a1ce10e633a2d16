#pragma once

#include <memory>
#include <span>
#include <vector>

#include "nereid/selection.hpp"
#include "operations/page_pool/page_lists.hpp"
#include "operations/page_pool/uploads.hpp"

namespace nereid {

/// A step's tensors. In a CSR table, one new page shifts all the rows after it. So the device keeps
/// each sequence's page ids and writes the tensors itself, and the host sends only what is new.
class StepTables {
 public:
  StepTables(jit::Device& device, const Selection& writer, const PageLedger& ledger, Stream stream);

  /// The most that `write` adds to an upload.
  [[nodiscard]] static std::size_t most_upload_bytes(const PageLedger& ledger);

  /// Describes a batch that the ledger has just extended. It completes and sends the upload.
  PagedBatch write(std::span<const Extension> batch, std::span<PageLedger::Entry* const> entries,
                   Uploads& upload);
  /// For an entry that is about to be removed.
  void forget(const PageLedger::Entry& entry) { lists_.release(entry); }

  [[nodiscard]] PagedBatch views(std::int64_t sequences, std::int64_t tokens,
                                 std::int64_t pages) const;

 private:
  /// Where the block table starts to differ from what this row of the last step left in it.
  [[nodiscard]] int first_stale(std::size_t row, const kernel::StepSequence& now) const;

  const Selection& writer_;
  Stream stream_;
  std::shared_ptr<void> memory_;
  kernel::WriteStepParams params_{};  // Of the last step.
  PageLists lists_;
  std::vector<kernel::StepSequence> sequences_;
  std::vector<kernel::StepSequence> last_sequences_;
};

}  // namespace nereid
