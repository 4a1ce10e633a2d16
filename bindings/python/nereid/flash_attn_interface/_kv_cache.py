"""Attention over a cache, with or without a page table."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nereid._dispatch import operations
from nereid._errors import InvalidArgument
from nereid._torch.refusals import require_strided
from nereid.flash_attn._arguments import (
    as_scoring,
    locate_tokens,
    new_lse,
    require_one_each,
    require_usable,
)
from nereid.flash_attn.layers.rotary import apply_rotary_emb
from nereid.flash_attn_interface._append import append, check_new_tokens
from nereid.flash_attn_interface._cache_batch import CacheBatch, checked_batch
from nereid.flash_attn_interface._chunks import split_at_chunks
from nereid.flash_attn_interface._descales import checked_descales, multiply_heads_
from nereid.flash_attn_interface._mla import check_qv, join_qv


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v at `cache_seqlens`, rotated if there are tables, and attends to the cache.

    Returns out or, with `return_softmax_lse`, `(out, lse, partial_out, partial_lse)`. lse is
    [batch, heads, seqlen], or [heads, tokens] with `cu_seqlens_q`. The last two are empty.
    """
    require_strided(q=q, k_cache=k_cache, v_cache=v_cache)
    unfused = qv, cu_seqlens_q, cu_seqlens_k_new, rotary_seqlens
    appends_first = k is not None and (
        attention_chunk > 0 or any(each is not None for each in unfused)
    )
    picks_pages = page_table is not None and cache_batch_idx is not None
    if appends_first or picks_pages or attention_chunk > 0 or q.itemsize == 1:
        require_usable(
            q=q,
            k_cache=k_cache,
            v_cache=v_cache,
            k=k,
            v=v,
            qv=qv,
            rotary_cos=rotary_cos,
            rotary_sin=rotary_sin,
            cache_seqlens=cache_seqlens,
            cache_batch_idx=cache_batch_idx,
            cache_leftpad=cache_leftpad,
            page_table=page_table,
            cu_seqlens_q=cu_seqlens_q,
            cu_seqlens_k_new=cu_seqlens_k_new,
            rotary_seqlens=rotary_seqlens,
            q_descale=q_descale,
            k_descale=k_descale,
            v_descale=v_descale,
        )
    batch = checked_batch(
        q,
        k_cache,
        offsets=cu_seqlens_q,
        max_queries=max_seqlen_q,
        lengths=cache_seqlens,
        left_padding=cache_leftpad,
        rows=cache_batch_idx,
        table=page_table,
    )
    descales = checked_descales((q_descale, k_descale, v_descale), q, k_cache, batch.sequences)
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise InvalidArgument("give both or neither of k and v, and of rotary_cos and rotary_sin")
    if qv is not None:
        check_qv(qv, q, k_cache, v_cache)

    # Attention over a cache has neither scales nor 8-bit rotary, so these go through 16 bits.
    if q.itemsize == 1 and (descales is not None or rotary_cos is not None):
        q = q.bfloat16()
        if k is not None and v is not None and rotary_cos is not None:
            k, v = k.bfloat16(), v.bfloat16()
        if descales is not None:
            q = multiply_heads_(q, cu_seqlens_q, q_descale, k_descale)

    if k is not None and v is not None and appends_first:
        check_new_tokens(batch, k, v, cu_seqlens_k_new)
        if rotary_cos is not None and rotary_sin is not None:
            starts = batch.lengths_on_device() if rotary_seqlens is None else rotary_seqlens
            require_one_each("rotary_seqlens", starts, batch.sequences)
            rotate = functools.partial(
                apply_rotary_emb, cos=rotary_cos, sin=rotary_sin, interleaved=rotary_interleaved
            )
            is_ordered = causal or max(window_size) >= 0 or attention_chunk > 0
            q = _rotated_queries(q, rotate, starts, cu_seqlens_q, is_ordered)
            k = rotate(k, seqlen_offsets=starts, cu_seqlens=cu_seqlens_k_new)
        batch = append(batch, (k_cache, v_cache), k, v, cu_seqlens_k_new)
        k = v = rotary_cos = rotary_sin = None
    if qv is not None:
        q, k_cache, v_cache = join_qv(qv, q, k_cache, v_cache)

    rows = q.shape[:-1]
    if attention_chunk > 0:
        q, batch = q.flatten(0, -3), split_at_chunks(batch, attention_chunk)
    lse = None
    if return_softmax_lse:
        lse = new_lse(tuple(range(q.ndim - 1)), q, k_cache, v_cache, *batch)
    out = operations().kv_cache_attention(
        q,
        k_cache,
        v_cache,
        k=k,
        v=v,
        lse=lse,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        interleaved=rotary_interleaved,
        causal=causal,
        softmax_scale=softmax_scale,
        scoring=as_scoring(window_size, softcap),
        batch_invariant=num_splits == 1,
        **_as_keywords(batch),
    )
    if out.ndim == len(rows):
        out = out.unflatten(0, rows[:2])
    if descales is not None:
        out = multiply_heads_(out, cu_seqlens_q, v_descale)
    if lse is None:
        return out
    return out, lse.view(rows).mT.contiguous(), lse.new_empty(0), lse.new_empty(0)


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    qkv_dtype: torch.dtype = torch.bfloat16,
    headdim_v: int | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_size: int | None = None,
    max_seqlen_k_new: int = 0,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    has_softcap: bool = False,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> Tensor:
    """An empty tensor. The kernel divides its work as it runs, so there is nothing to plan."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)


def _rotated_queries(
    q: Tensor,
    rotate: Callable[..., Tensor],
    starts: Tensor,
    offsets: Tensor | None,
    is_ordered: bool,
) -> Tensor:
    """With no mask to order them, FlashAttention gives all queries the first new position."""
    if is_ordered or q.numel() == 0:
        return rotate(q, seqlen_offsets=starts, cu_seqlens=offsets)
    if offsets is None:
        starts = starts.repeat_interleave(q.shape[1])
    else:
        starts = starts[locate_tokens(offsets, len(q))[0]]
    return rotate(q.flatten(0, -3)[:, None], seqlen_offsets=starts).view(q.shape)


def _as_keywords(batch: CacheBatch) -> dict[str, Any]:
    return {
        "cache_seqlens" if isinstance(batch.lengths, Tensor) else "cache_seqlen": batch.lengths,
        "cu_seqlens_q": batch.query_offsets,
        "max_seqlen_q": batch.max_queries,
        "cache_batch_idx": batch.rows,
        "cache_leftpad": batch.left_padding,
        "block_table": batch.page_table,
    }
