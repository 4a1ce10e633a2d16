"""Drop-ins for the three functions of FlashAttention 2 that inference uses.

Results are always deterministic, and the kernels divide their own work, so `deterministic`,
`num_splits` and `max_seqlen_k` change nothing. `max_seqlen_q` only helps to choose a kernel.
"""

from typing import Any

import torch
from torch import Tensor

from nereid._errors import no_dropout
from nereid._interop import operations
from nereid._padding import attend_padded
from nereid._scoring import Scoring

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on [batch, seqlen, heads, head_dim].

    Returns out or, with `return_attn_probs`, `(out, lse, probs)`. lse is [batch, heads, seqlen],
    and probs is empty, as the original's is without dropout.
    """
    if dropout_p:
        raise no_dropout(dropout_p)
    lse = None
    if return_attn_probs:
        lse = q.new_empty((q.shape[0], q.shape[-2], q.shape[1]), dtype=torch.float32)
    scoring = _scoring(window_size, softcap, alibi_slopes)
    out = operations().flash_attention_unless_odd(
        None, None, q, k, v, False, None, lse, causal, softmax_scale, scoring, None,
        None, None, None,
    )  # fmt: skip
    if out is None:
        out = attend_padded(q, k, v, softmax_scale, lse=lse, causal=causal, scoring=scoring)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """As `flash_attn_func`, on packed [tokens, heads, head_dim]. lse is [heads, tokens].

    With a block table, k and v are [pages, page_size, heads, head_dim].
    """
    if dropout_p:
        raise no_dropout(dropout_p)
    lse = q.new_empty((q.shape[1], q.shape[0]), dtype=torch.float32) if return_attn_probs else None
    by_token = None if lse is None else lse.T
    scoring = _scoring(window_size, softcap, alibi_slopes)
    if block_table is None:
        out = operations().flash_attention_unless_odd(
            None, None, q, k, v, False, None, by_token, causal, softmax_scale, scoring, None,
            cu_seqlens_q, cu_seqlens_k, None,
        )  # fmt: skip
        if out is None:
            out = attend_padded(
                q, k, v, softmax_scale, lse=by_token, causal=causal, scoring=scoring,
                query_offsets=cu_seqlens_q, key_offsets=cu_seqlens_k,
            )  # fmt: skip
    else:
        most = max_seqlen_q if isinstance(max_seqlen_q, int) else 0  # A tensor would need a wait.
        out = operations().kv_cache_attention(
            None, None, q, k, v, None, by_token, None, None, None, None, False,
            None, None, cu_seqlens_k, cu_seqlens_q, most, None, None, block_table,
            causal, softmax_scale, scoring,
        )  # fmt: skip
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v at `cache_seqlens`, turned if there are tables, and attends to the cache.

    Returns out or, with `return_softmax_lse`, `(out, lse)`. lse is [batch, heads, seqlen].
    """
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if return_softmax_lse else None
    cached, cached_by_all = None, cache_seqlens
    if isinstance(cache_seqlens, Tensor):
        cached, cached_by_all = cache_seqlens, None
    out = operations().kv_cache_attention(
        None, None, q, k_cache, v_cache, None, lse, k, v, rotary_cos, rotary_sin,
        rotary_interleaved, cached, cached_by_all, None, None, 0, cache_batch_idx, cache_leftpad,
        block_table, causal, softmax_scale, _scoring(window_size, softcap, alibi_slopes),
    )  # fmt: skip
    return out if lse is None else (out, lse.transpose(1, 2).contiguous())


def _scoring(window: tuple[int, int], soft_cap: float, slopes: Tensor | None) -> Scoring | None:
    left, right = window
    if left < 0 and right < 0 and soft_cap <= 0.0 and slopes is None:
        return None
    return Scoring(max(soft_cap, 0.0), slopes, window=(max(left, -1), max(right, -1)))
