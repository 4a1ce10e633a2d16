"""Rotary and the cache write as launches of their own, for what the fused step does not take."""

import torch
from torch import Tensor

from nereid._dispatch import operations
from nereid._errors import InvalidArgument
from nereid.flash_attn._arguments import locate_tokens
from nereid.flash_attn_interface._cache_batch import CacheBatch


def append(
    batch: CacheBatch, cache: tuple[Tensor, Tensor], k: Tensor, v: Tensor, offsets: Tensor | None
) -> CacheBatch:
    """Gives the batch with its new lengths. One that overflows is not written, and gets -1."""
    if offsets is None:
        offsets = torch.arange(batch.sequences + 1, device=batch.device) * k.shape[1]
        k, v = k.flatten(0, 1), v.flatten(0, 1)
    cached = batch.lengths_on_device()
    lengths = cached + offsets.diff()
    lengths = torch.where((cached >= 0) & (lengths <= batch.room), lengths, -1)
    if batch.sequences == 0 or k.shape[0] == 0:
        return batch._replace(lengths=lengths)

    sequence, index = locate_tokens(offsets, k.shape[0])
    is_written = (index >= 0) & (lengths[sequence] >= 0)
    position, page_size = torch.where(is_written, cached[sequence] + index, 0), cache[0].shape[1]
    if batch.page_table is None:
        row = batch.rows_on_device()[sequence]
    else:
        row = batch.page_table[sequence, position // page_size]
    # Each token goes as a sequence with no queries, whose row of the cache is its page.
    operations().kv_cache_attention(
        k.new_empty(k.shape[0], 0, *k.shape[1:]),
        *cache,
        k=k[:, None],
        v=v[:, None],
        cache_seqlens=position % page_size,
        cache_batch_idx=torch.where(is_written, row, -1),
    )
    return batch._replace(lengths=lengths)


def check_new_tokens(batch: CacheBatch, k: Tensor, v: Tensor, offsets: Tensor | None) -> None:
    if batch.lengths is None:
        raise InvalidArgument("to append k and v, give cache_seqlens")
    rank, sequences = (4, k.shape[0]) if offsets is None else (3, offsets.shape[0] - 1)
    if k.ndim != rank or sequences != batch.sequences or k.shape[:-1] != v.shape[:-1]:
        raise InvalidArgument(
            f"k and v must hold the new tokens of {batch.sequences} sequences, in 4 axes, or in 3 "
            f"with cu_seqlens_k_new, but they are {list(k.shape)} and {list(v.shape)}"
        )
