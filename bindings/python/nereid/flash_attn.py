"""Drop-ins for the three functions of FlashAttention 2 that inference uses.

Results are always deterministic, and the kernels divide their own work, so `deterministic`,
`num_splits` and `max_seqlen_k` change nothing. `max_seqlen_q` only helps to choose a kernel.
"""

from typing import Any

import torch

from nereid._errors import no_dropout
from nereid._interop import operations
from nereid._padding import attend_padded
from nereid._scoring import Scoring

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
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
    out = _attend(q, k, v, lse, causal, softmax_scale, scoring, None, None)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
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
        out = _attend(q, k, v, by_token, causal, softmax_scale, scoring, cu_seqlens_q, cu_seqlens_k)
    else:
        most = max_seqlen_q if isinstance(max_seqlen_q, int) else 0  # A tensor would need a wait.
        out = operations().kv_cache_attention(
            None, None, q, k, v, None, by_token, None, None, None, None, False,
            None, None, cu_seqlens_k, cu_seqlens_q, most, None, None, block_table,
            causal, softmax_scale, scoring,
        )  # fmt: skip
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v at `cache_seqlens`, turned if there are tables, and attends to the cache.

    Returns out or, with `return_softmax_lse`, `(out, lse)`. lse is [batch, heads, seqlen].
    """
    if q.shape[1] > 1:
        q = q.contiguous()
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if return_softmax_lse else None
    cached, cached_by_all = None, cache_seqlens
    if isinstance(cache_seqlens, torch.Tensor):
        cached, cached_by_all = cache_seqlens, None
    out = operations().kv_cache_attention(
        None, None, q, k_cache, v_cache, None, lse, k, v, rotary_cos, rotary_sin,
        rotary_interleaved, cached, cached_by_all, None, None, 0, cache_batch_idx, cache_leftpad,
        block_table, causal, softmax_scale, _scoring(window_size, softcap, alibi_slopes),
    )  # fmt: skip
    return out if lse is None else (out, lse.transpose(1, 2).contiguous())


def _scoring(
    window: tuple[int, int], soft_cap: float, slopes: torch.Tensor | None
) -> Scoring | None:
    left, right = window
    if left < 0 and right < 0 and soft_cap <= 0 and slopes is None:
        return None
    return Scoring(max(soft_cap, 0.0), slopes, window=(max(left, -1), max(right, -1)))


def _attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    lse: torch.Tensor | None,
    causal: bool,
    scale: float | None,
    scoring: Scoring | None,
    query_offsets: torch.Tensor | None,
    key_offsets: torch.Tensor | None,
) -> Any:
    if q.shape[-1] % 8:
        offsets = {"query_offsets": query_offsets, "key_offsets": key_offsets}
        return attend_padded(q, k, v, scale, lse=lse, causal=causal, scoring=scoring, **offsets)
    return operations().flash_attention(
        None, None, q, k, v, False, None, lse, causal, scale, scoring, None,
        query_offsets, key_offsets, None,
    )  # fmt: skip
