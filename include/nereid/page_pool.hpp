// A paged cache and its bookkeeping, for engines that have none.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "nereid/paged.hpp"

namespace nereid {

struct PagePoolSize {
  int layers = 1;
  int pages = 0;       ///< Of each layer. A page id means the same tokens in all of them.
  int max_length = 0;  ///< Of one sequence.
  int max_batch = 0;   ///< Sequences in one step. The pool itself holds any number.
  int max_tokens = 0;  ///< New tokens in one step.
  /// The most keys that a query of any layer sees, its own included: `Window::left + 1`. Pages
  /// before them are freed. 0 keeps all.
  std::int64_t sliding_window = 0;
};

/// A pool never gives out the same one twice, nor 0.
enum class SequenceId : std::uint64_t {};

struct Extension {
  SequenceId sequence{};
  int tokens = 1;
};

/// The path through a tree of drafts that a sequence keeps.
struct Branch {
  SequenceId sequence{};
  int drafts = 0;                   ///< How many of its newest tokens are the tree.
  std::span<const int> accepted{};  ///< Indices among those, rising.
};

/// What `append` and `paged_attention` take for one step, all i32. These are views of the pool's
/// memory, which start at the same addresses in every step.
struct PagedBatch {
  Tensor positions;      ///< [tokens]: each new token's index in its sequence.
  Tensor slots;          ///< [tokens]
  Tensor lengths;        ///< [sequences], with the new tokens.
  Tensor query_offsets;  ///< [sequences + 1]
  Tensor page_offsets;   ///< [sequences + 1]
  Tensor block_table;    ///< [pages], in CSR form. A page that has left the window is -1.
};

/// Owns the keys and values of every layer, and hands out their pages. A call that throws for its
/// arguments or for want of pages changes nothing. Use it from one thread at a time.
class NEREID_API PagePool {
 public:
  /// All its work goes to `stream`. It must outlive the work and the graphs that use its tensors,
  /// and its runtime must outlive it.
  PagePool(Runtime& runtime, const PagedShape& shape, const PagePoolSize& size,
           Stream stream = nullptr);
  PagePool(PagePool&&) noexcept;
  PagePool& operator=(PagePool&&) noexcept;
  ~PagePool();

  [[nodiscard]] PagedCache cache(int layer) const;

  /// An empty sequence.
  [[nodiscard]] SequenceId allocate();
  /// A sequence with the same tokens, in the same pages. Neither sees what the other adds later.
  [[nodiscard]] SequenceId fork(SequenceId parent);
  /// Throws if the next token would then see a page that the window has freed.
  void truncate(SequenceId sequence, int length);
  /// Queues the move of each branch's accepted drafts to the front of its tree, in all layers, and
  /// drops the other drafts. Queue their appends first. Throws `ErrorCode::pool_full` if pages are
  /// lacking for the copies of those that forks share.
  void keep_branches(std::span<const Branch> branches);
  void free(SequenceId sequence);

  /// Begins a step: frees the pages that have left each sequence's window, makes room for its new
  /// tokens, and queues the copies of shared pages that are about to be written, and the update of
  /// the batch's tensors. Queue the step's appends before the next `extend`. Throws
  /// `ErrorCode::pool_full` if pages are lacking.
  PagedBatch extend(std::span<const Extension> batch);

  /// The batch's tensors at a fixed size, for a graph that serves every step up to that size. Past
  /// a step's own entries, sequences are empty and slots are -1.
  [[nodiscard]] PagedBatch padded_batch(int sequences, int tokens) const;

  [[nodiscard]] int length(SequenceId sequence) const;
  [[nodiscard]] int free_pages() const;
  /// How many free pages `extend` would take, beyond those that it frees.
  [[nodiscard]] std::int64_t pages_needed(std::span<const Extension> batch) const;

 private:
  struct NEREID_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace nereid
