// Paged attention for a batch in which each sequence has few queries and its own pages.
//
// Constants: those of the headers in attention/ and paged/.
#include "kernel_templates/paged/decode/block.cuh"

namespace nereid::kernel {

/// They are in q and the cache already.
struct NoNewTokens {
  static constexpr bool waits_for_memory = false;

  const PagedParams& params;

  NEREID_DEVICE void write() const { prefetch_all_queries(params); }
  static NEREID_DEVICE void sync_with_scheduler(int /*warp*/) { hw::sync_block(); }
  static NEREID_DEVICE void poll() {}
  static NEREID_DEVICE void sync_after_poll() {}
};

NEREID_KERNEL(nereid_paged, decode_threads, 1, PagedParams) {
  run_decode_block(params, hw::shared_memory<DecodeShared>(), NoNewTokens{params});
}

}  // namespace nereid::kernel
