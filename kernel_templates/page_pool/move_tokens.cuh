// Moves tokens to other slots in all layers at once. A block takes one branch in one layer.
//
// Constants: KV_HEADS, PAGE_SIZE, WORD_BYTES (bytes per access), KEY_WORDS and VALUE_WORDS
// (accesses per head of a token).
#include "kernel_templates/page_pool/word.cuh"

namespace nereid::kernel {

constexpr int token_key_words = KV_HEADS * KEY_WORDS;
constexpr int token_words = token_key_words + KV_HEADS * VALUE_WORDS;

/// A move may overwrite the source of an earlier one. One thread makes all of them for its word,
/// in order, so they need no barrier.
template <int HeadWords>
NEREID_DEVICE void move_word(const MoveTokensParams& params, void* pool, int word) {
  const u32 branch = blockIdx.x / params.pool.layers;
  const i64 first_page = i64{blockIdx.x % params.pool.layers} * params.pool.pages;
  const auto in_slot = [&](u32 slot) -> Word& {
    const i64 head = (first_page + slot / PAGE_SIZE) * KV_HEADS + word / HeadWords;
    const i64 row = head * PAGE_SIZE + slot % PAGE_SIZE;
    return static_cast<Word*>(pool)[row * HeadWords + word % HeadWords];
  };
  const int end = params.offsets[branch + 1];
  for (int index = params.offsets[branch]; index < end; ++index) {
    const Copy move = params.moves[index];
    in_slot(move.to) = in_slot(move.from);
  }
}

NEREID_KERNEL(nereid_move_tokens, page_pool_threads, 1, MoveTokensParams) {
  if (blockIdx.x == 0 && threadIdx.x == 0) params.receipt.give();
  for (int word = static_cast<int>(threadIdx.x); word < token_words; word += page_pool_threads) {
    if (word < token_key_words) {
      move_word<KEY_WORDS>(params, params.pool.k, word);
    } else {
      move_word<VALUE_WORDS>(params, params.pool.v, word - token_key_words);
    }
  }
}

}  // namespace nereid::kernel
