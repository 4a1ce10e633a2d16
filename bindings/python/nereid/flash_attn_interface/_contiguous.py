"""Attention over keys and values that are in no cache."""

from typing import Any

import torch
from torch import Tensor

from nereid._attention import flash_attention
from nereid._errors import InvalidArgument
from nereid._scoring import Scoring
from nereid._torch.refusals import require_strided
from nereid.flash_attn._arguments import (
    as_scoring,
    new_lse,
    require_one_each,
    require_usable,
    split_qkv,
)
from nereid.flash_attn_interface._chunks import with_chunks
from nereid.flash_attn_interface._descales import as_scales, checked_descales
from nereid.flash_attn_interface._mla import check_qv, join_qv


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on [batch, seqlen, heads, head_dim].

    Returns out or, with `return_attn_probs`, `(out, lse)`. lse is [batch, heads, seqlen].
    """
    require_strided(q=q, k=k, v=v)
    if q.ndim != 4:
        raise InvalidArgument(f"q must be [batch, seqlen, heads, head_dim], not {list(q.shape)}")
    descales = checked_descales((q_descale, k_descale, v_descale), q, k, q.shape[0])
    q, k, v = _with_qv(qv, q, k, v)
    lse = new_lse((0, 2, 1), q, k, v, *descales or ()) if return_attn_probs else None
    out = flash_attention(
        q,
        k,
        v,
        lse=lse,
        causal=causal,
        scale=softmax_scale,
        scoring=_scoring(window_size, softcap, attention_chunk, q),
        scales=as_scales(descales),
        batch_invariant=deterministic or num_splits == 1,
    )
    return out if lse is None else (out, lse)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on [batch, seqlen, 3, heads, head_dim].

    With `num_heads_q`, qkv may instead have the heads of q, k and v along one axis.
    """
    require_usable(qkv=qkv)
    q, k, v = split_qkv(qkv, num_heads_q)
    return flash_attn_func(
        q,
        k,
        v,
        softmax_scale=softmax_scale,
        causal=causal,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        window_size=window_size,
        attention_chunk=attention_chunk,
        softcap=softcap,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int | None,
    max_seqlen_k: int | None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """As `flash_attn_func`, on packed [tokens, heads, head_dim]. lse is [heads, tokens].

    A sequence is the first `seqused_q` and `seqused_k` of its rows, and its other queries give 0.
    Tensors whose `cu_seqlens` is None are batched.
    """
    require_strided(q=q, k=k, v=v)
    if (
        cu_seqlens_q is None
        or cu_seqlens_k is None
        or seqused_q is not None
        or seqused_k is not None
    ):
        require_usable(
            q=q,
            k=k,
            v=v,
            cu_seqlens_q=cu_seqlens_q,
            cu_seqlens_k=cu_seqlens_k,
            seqused_q=seqused_q,
            seqused_k=seqused_k,
            q_descale=q_descale,
            k_descale=k_descale,
            v_descale=v_descale,
        )
    q, k, v = _with_qv(qv, q, k, v)
    batched = q.shape[:2]
    query_offsets, (q,) = _packed("cu_seqlens_q", cu_seqlens_q, q)
    key_offsets, (k, v) = _packed("cu_seqlens_k", cu_seqlens_k, k, v)
    descales = checked_descales((q_descale, k_descale, v_descale), q, k, len(query_offsets) - 1)
    pieces = 1
    if seqused_q is not None or seqused_k is not None:
        pieces, query_offsets, key_offsets = _set_unused_apart(
            query_offsets, key_offsets, seqused_q, seqused_k
        )
    lse = None
    if return_attn_probs:
        lse = new_lse((1, 0), q, k, v, query_offsets, key_offsets, *descales or ())
    out = flash_attention(
        q,
        k,
        v,
        lse=None if lse is None else lse.T,
        causal=causal,
        scale=softmax_scale,
        scoring=_scoring(window_size, softcap, attention_chunk, q),
        scales=as_scales(descales, pieces),
        query_offsets=query_offsets,
        key_offsets=key_offsets,
        batch_invariant=deterministic or num_splits == 1,
    )
    if cu_seqlens_q is None:
        out = out.unflatten(0, batched)
        lse = None if lse is None else lse.unflatten(1, batched).transpose(0, 1).contiguous()
    return out if lse is None else (out, lse)


def _with_qv(qv: Tensor | None, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if qv is None:
        return q, k, v
    check_qv(qv, q, k, v)
    return join_qv(qv, q, k, v)


def _scoring(window: tuple[int, int], soft_cap: float, chunk: int, q: Tensor) -> Scoring | None:
    scoring = as_scoring(window, soft_cap)
    return with_chunks(scoring, chunk, q.device) if chunk > 0 else scoring


def _packed(name: str, offsets: Tensor | None, *tensors: Tensor) -> tuple[Tensor, list[Tensor]]:
    if any(each.ndim != (4 if offsets is None else 3) for each in tensors):
        shapes = [list(each.shape) for each in tensors]
        raise InvalidArgument(f"tensors have 3 axes with {name}, and 4 without, but are {shapes}")
    if offsets is not None:
        return offsets, list(tensors)
    batch, tokens = tensors[0].shape[:2]
    offsets = torch.arange(batch + 1, device=tensors[0].device) * tokens
    return offsets, [each.flatten(0, 1) for each in tensors]


def _set_unused_apart(
    query_offsets: Tensor, key_offsets: Tensor, used_q: Tensor | None, used_k: Tensor | None
) -> tuple[int, Tensor, Tensor]:
    """Gives a sequence's unused queries, and then its unused keys, a sequence of their own.

    Returns how many each has become, and their offsets.
    """
    if key_offsets.shape != query_offsets.shape:
        raise InvalidArgument("the queries and the keys must be of equally many sequences")
    query_ends = [_used_ends("seqused_q", used_q, query_offsets)]
    key_ends = [_used_ends("seqused_k", used_k, key_offsets)]
    if used_q is not None:
        query_ends.append(query_offsets[1:])
        key_ends.append(key_ends[0])
    if used_k is not None:
        query_ends.append(query_offsets[1:])
        key_ends.append(key_offsets[1:])
    return (
        len(query_ends),
        torch.cat([query_offsets[:1], torch.stack(query_ends, 1).flatten()]),
        torch.cat([key_offsets[:1], torch.stack(key_ends, 1).flatten()]),
    )


def _used_ends(name: str, used: Tensor | None, offsets: Tensor) -> Tensor:
    if used is None:
        return offsets[1:]
    require_one_each(name, used, len(offsets) - 1)
    return offsets[:-1] + used
