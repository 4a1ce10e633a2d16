"""Drop-ins for FlashAttention 2's attention functions.

Results never vary from run to run. With `deterministic=True` or `num_splits=1`, a sequence's bits
do not depend on the rest of its batch either. Otherwise the kernels choose their own split-KV.
`max_seqlen_k` changes nothing, and `max_seqlen_q` only helps to choose a kernel.
"""

from typing import Any

from torch import Tensor

from nereid._dispatch import operations
from nereid._errors import no_dropout
from nereid._padding import attend_padded
from nereid.flash_attn._arguments import as_scoring, new_lse, unstack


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
        lse = new_lse((0, -2, 1), q, k, v, alibi_slopes)
    scoring = as_scoring(window_size, softcap, alibi_slopes)
    out = operations().flash_attention_unless_odd(
        q,
        k,
        v,
        lse=lse,
        causal=causal,
        scale=softmax_scale,
        scoring=scoring,
        batch_invariant=deterministic,
    )
    if out is None:
        out = attend_padded(
            q,
            k,
            v,
            softmax_scale,
            lse=lse,
            causal=causal,
            scoring=scoring,
            batch_invariant=deterministic,
        )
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
    lse = by_token = None
    if return_attn_probs:
        lse = new_lse((1, 0), q, k, v, cu_seqlens_q, cu_seqlens_k, alibi_slopes, block_table)
        by_token = lse.T
    scoring = as_scoring(window_size, softcap, alibi_slopes)
    if block_table is None:
        out = operations().flash_attention_unless_odd(
            q,
            k,
            v,
            lse=by_token,
            causal=causal,
            scale=softmax_scale,
            scoring=scoring,
            query_offsets=cu_seqlens_q,
            key_offsets=cu_seqlens_k,
            batch_invariant=deterministic,
        )
        if out is None:
            out = attend_padded(
                q,
                k,
                v,
                softmax_scale,
                lse=by_token,
                causal=causal,
                scoring=scoring,
                query_offsets=cu_seqlens_q,
                key_offsets=cu_seqlens_k,
                batch_invariant=deterministic,
            )
    else:
        most = max_seqlen_q if isinstance(max_seqlen_q, int) else 0  # A tensor would need a wait.
        out = operations().kv_cache_attention(
            q,
            k,
            v,
            lse=by_token,
            cu_seqlens_k=cu_seqlens_k,
            cu_seqlens_q=cu_seqlens_q,
            max_seqlen_q=most,
            block_table=block_table,
            causal=causal,
            softmax_scale=softmax_scale,
            scoring=scoring,
            batch_invariant=deterministic,
        )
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
    """Appends k and v at `cache_seqlens`, rotated if there are tables, and attends to the cache.

    Returns out or, with `return_softmax_lse`, `(out, lse)`. lse is [batch, heads, seqlen].
    """
    lse = None
    if return_softmax_lse:
        tables = cache_seqlens, cache_batch_idx, cache_leftpad, block_table
        lse = new_lse((0, 1, -2), q, k_cache, v_cache, alibi_slopes, *tables)
    lengths, one_length = None, cache_seqlens
    if isinstance(cache_seqlens, Tensor):
        lengths, one_length = cache_seqlens, None
    out = operations().kv_cache_attention(
        q,
        k_cache,
        v_cache,
        k=k,
        lse=lse,
        v=v,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        interleaved=rotary_interleaved,
        cache_seqlens=lengths,
        cache_seqlen=one_length,
        cache_batch_idx=cache_batch_idx,
        cache_leftpad=cache_leftpad,
        block_table=block_table,
        causal=causal,
        softmax_scale=softmax_scale,
        scoring=as_scoring(window_size, softcap, alibi_slopes),
        batch_invariant=num_splits == 1,
    )
    return out if lse is None else (out, lse.transpose(1, 2).contiguous())


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on [batch, seqlen, 3, heads, head_dim]."""
    q, k, v = unstack("qkv", qkv, 3, 5)
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p=dropout_p,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` with kv as [batch, seqlen, 2, heads, head_dim]."""
    k, v = unstack("kv", kv, 2, 5)
    return flash_attn_func(
        q,
        k,
        v,
        dropout_p=dropout_p,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_varlen_func` on [tokens, 3, heads, head_dim]."""
    q, k, v = unstack("qkv", qkv, 3, 4)
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens,
        cu_seqlens_k=cu_seqlens,
        max_seqlen_q=max_seqlen,
        max_seqlen_k=max_seqlen,
        dropout_p=dropout_p,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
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
) -> Any:
    """`flash_attn_varlen_func` with kv as [tokens, 2, heads, head_dim]."""
    k, v = unstack("kv", kv, 2, 4)
    return flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
        dropout_p=dropout_p,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )
