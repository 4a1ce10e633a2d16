// A step that only decodes, in one launch. While one warp of each block runs the scheduler, others
// write the new tokens. Attention starts once all are written, so it reads what two launches would.
//
// Constants: those of paged/decode.cuh and append/token.cuh, and TOKEN_SHARED_BYTES.
#include "kernel_templates/append/token.cuh"
#include "kernel_templates/paged/decode/block.cuh"
#include "kernel_templates/step/params.h"

namespace nereid::kernel {

using Params = StepParams<TABLES ? 1 : pairs>;

struct Shared {
  u8 token[TOKEN_SHARED_BYTES];
  DecodeShared decode;
};
static_assert(APPEND_WARPS == spare_warps);

/// Blocks take tokens by ticket. So whoever waits for a token waits for a block that is running,
/// and the grid need not be resident at once.
struct TokenWriter {
  static constexpr bool waits_for_memory = true;

  const Params& params;
  u32 (&tickets)[2];  // In shared memory.
  bool is_leader = threadIdx.x == append_threads - 1;

  NEREID_DEVICE void write() const {
    PagedCounters& counters = *params.paged.counters;
    // Each block's last ticket finds no token.
    const auto take = [&] { return hw::take_ticket_of(&counters.token_tickets, all_counts()); };
    hw::wait_for_prior_grid();
    u32 ticket = is_leader ? take() : 0;
    Angles angles;
    if constexpr (has_rotary) angles.take_pairs(params.append.tokens.angles, 0);
    u32 written = 0;
    NEREID_NO_UNROLL
    for (;; ++written) {
      if (is_leader) tickets[written % 2] = ticket;
      sync_append_warps();
      const u32 token = tickets[written % 2];
      if (token >= params.tokens) break;
      if (is_leader) ticket = take();
      write_token(params.append, Token(params.append, token), angles, [] {});
    }
    if (is_leader && written != 0) hw::add_to_count(&counters.written_tokens, written);
  }

  /// The other warps go on to their block tables, and do not wait for those that write.
  static NEREID_DEVICE void sync_with_scheduler(int warp) {
    if (warp < spare_warps) return sync_on(Barrier::scheduled, 0, decode_threads);
    arrive_on(Barrier::scheduled, 0, decode_threads);
    sync_on(Barrier::scheduled, 1, decode_threads - append_threads);
  }

  /// Once it has seen all tokens written, each block adds 1, which clears the count in the end.
  NEREID_DEVICE void poll() const {
    if (is_leader) {
      u32* written = &params.paged.counters->written_tokens;
      while (hw::read_count(written) < params.tokens) {
      }
      hw::take_ticket_of(written, all_counts());
    }
    hw::sync_warp();
  }

  static NEREID_DEVICE void sync_after_poll() {
    hw::sync_block();
    if constexpr (USE_TMA) hw::fence_global_async_proxy();
  }

 private:
  [[nodiscard]] NEREID_DEVICE u32 all_counts() const { return params.tokens + block_count(); }
};

NEREID_KERNEL(nereid_paged, decode_threads, 1, Params) {
  DecodeShared& shared = hw::shared_memory<Shared>().decode;
  run_decode_block(params.paged, shared, TokenWriter{params, shared.tickets});
}

}  // namespace nereid::kernel
