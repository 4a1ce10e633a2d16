// Copies pages in all layers at once. A block takes one page of one layer.
//
// Constants: WORD_BYTES (bytes per access), KEY_WORDS and VALUE_WORDS (accesses per page).
#include "kernel_templates/page_pool/word.cuh"

namespace nereid::kernel {

NEREID_DEVICE void copy_page(void* pool, i64 words, i64 from, i64 to) {
  const Word* __restrict__ source = static_cast<Word*>(pool) + from * words;
  Word* __restrict__ target = static_cast<Word*>(pool) + to * words;
  for (i64 at = threadIdx.x; at < words; at += page_pool_threads) target[at] = source[at];
}

NEREID_KERNEL(nereid_copy_pages, page_pool_threads, 1, CopyPagesParams) {
  const PoolLayers& pool = params.pool;
  const Copy copy = params.copies[blockIdx.x / pool.layers];
  const i64 first = i64{blockIdx.x % pool.layers} * pool.pages;
  copy_page(pool.k, KEY_WORDS, first + copy.from, first + copy.to);
  copy_page(pool.v, VALUE_WORDS, first + copy.from, first + copy.to);
}

}  // namespace nereid::kernel
