// Writes a step's tensors from the page lists that the device keeps, and the few ids that are new.
// The blocks of one x take one sequence, and those of the last x write the padding.
//
// Constants: PAGE_SIZE.
#include "kernel_templates/hw/thread.cuh"
#include "kernel_templates/page_pool/params.h"

namespace nereid::kernel {

/// No pool has it, so attention that reads past the window is a fault, and not a silent misread.
constexpr i32 freed_page = -1;

/// Among the threads of the blocks with one x. Unsigned, an index can pass 2^31 without wrapping.
NEREID_DEVICE u32 thread_rank() { return blockIdx.y * page_pool_threads + threadIdx.x; }
NEREID_DEVICE u32 thread_count() { return gridDim.y * page_pool_threads; }

template <class Visit>
NEREID_DEVICE void for_each_index(u32 begin, u32 end, Visit visit) {
  for (u32 index = begin + thread_rank(); index < end; index += thread_count())
    visit(static_cast<int>(index));
}

/// The bulk of a table. Its loads go in batches, so that they overlap.
NEREID_DEVICE void copy_ids(i32* to, const i32* from, u32 begin, u32 end) {
  constexpr u32 in_flight = 8;
  for (u32 first = begin + thread_rank(); first < end; first += in_flight * thread_count()) {
    i32 ids[in_flight];
    NEREID_UNROLL
    for (u32 i = 0; i < in_flight; ++i) {
      const u32 index = first + i * thread_count();
      ids[i] = index < end ? from[index] : 0;
    }
    NEREID_UNROLL
    for (u32 i = 0; i < in_flight; ++i) {
      const u32 index = first + i * thread_count();
      if (index < end) to[index] = ids[i];
    }
  }
}

NEREID_DEVICE void write_sequence(const WriteStepParams& params, u32 row) {
  const StepSequence own = params.sequences[row];
  const StepTensors& step = params.step;
  const auto pages = static_cast<int>(ceil_div<i64>(own.length, PAGE_SIZE));
  i32* const table = step.block_table + own.table_start;
  i32* const list = params.page_lists + i64{own.list} * params.max_pages;
  // The list is read only before `first_new`, and written only from there, so blocks cannot race.
  const auto page_at = [&](int index) {
    return index < own.first_new ? list[index]
                                 : params.new_pages[own.new_ids_start + (index - own.first_new)];
  };

  if (thread_rank() == 0) {
    step.lengths[row] = own.length;
    step.query_offsets[row + 1] = own.first_token + own.tokens;
    step.page_offsets[row + 1] = own.table_start + pages;
  }
  for_each_index(0, own.tokens, [&](int token) {
    const int position = own.length - own.tokens + token;
    step.positions[own.first_token + token] = position;
    step.slots[own.first_token + token] =
        page_at(position / PAGE_SIZE) * PAGE_SIZE + position % PAGE_SIZE;
  });
  for_each_index(own.first_stale, own.first_held, [&](int index) { table[index] = freed_page; });
  copy_ids(table, list, own.first_stale > own.first_held ? own.first_stale : own.first_held,
           own.first_new);
  for_each_index(own.first_new, pages,
                 [&](int index) { table[index] = list[index] = page_at(index); });
}

NEREID_DEVICE void write_padding(const WriteStepParams& params, u32 first_row) {
  const StepTensors& step = params.step;
  for_each_index(first_row, params.max_batch, [&](int row) {
    step.lengths[row] = 0;
    step.query_offsets[row + 1] = params.tokens;
    step.page_offsets[row + 1] = params.pages;
  });
  for_each_index(params.tokens, params.earlier_tokens, [&](int token) {
    step.positions[token] = 0;
    step.slots[token] = -1;
  });
}

NEREID_KERNEL(nereid_write_step, page_pool_threads, 1, WriteStepParams) {
  if (blockIdx.x + 1 < gridDim.x) return write_sequence(params, blockIdx.x);
  if (thread_rank() == 0) params.receipt.give();
  write_padding(params, blockIdx.x);
}

}  // namespace nereid::kernel
