"""Where a batch's queries and cached tokens are."""

from typing import NamedTuple

import torch
from torch import Tensor

from nereid._errors import InvalidArgument
from nereid.flash_attn._arguments import require_one_each


class CacheBatch(NamedTuple):
    device: torch.device
    sequences: int
    query_offsets: Tensor | None  # Without them, each sequence has `max_queries`.
    max_queries: int
    room: int  # For the tokens of one sequence.
    lengths: Tensor | int | None  # None for a full cache.
    left_padding: Tensor | None
    rows: Tensor | None  # Of the cache. There are none with a page table.
    page_table: Tensor | None

    def packed_offsets(self) -> Tensor:
        if self.query_offsets is not None:
            return self.query_offsets
        return torch.arange(self.sequences + 1, device=self.device) * self.max_queries

    def lengths_on_device(self) -> Tensor:
        if isinstance(self.lengths, Tensor):
            return self.lengths
        length = self.room if self.lengths is None else self.lengths
        return torch.full((self.sequences,), length, device=self.device)

    def rows_on_device(self) -> Tensor:
        return torch.arange(self.sequences, device=self.device) if self.rows is None else self.rows


def checked_batch(
    q: Tensor,
    k_cache: Tensor,
    *,
    offsets: Tensor | None,
    max_queries: int | None,
    lengths: Tensor | int | None,
    left_padding: Tensor | None,
    rows: Tensor | None,
    table: Tensor | None,
) -> CacheBatch:
    if q.ndim != (4 if offsets is None else 3) or k_cache.ndim != 4:
        raise InvalidArgument(
            "q must have 4 axes, or 3 with cu_seqlens_q, and k_cache 4, "
            f"but they are {list(q.shape)} and {list(k_cache.shape)}"
        )
    if offsets is None:
        sequences, max_queries = q.shape[:2]
    else:
        sequences = offsets.shape[0] - 1
        if max_queries is None or isinstance(max_queries, Tensor):  # It would need a wait.
            max_queries = q.shape[0]
    named = {"cache_seqlens": lengths, "cache_leftpad": left_padding, "cache_batch_idx": rows}
    for name, values in named.items():
        if isinstance(values, Tensor):
            require_one_each(name, values, sequences)
    room = k_cache.shape[1]
    if table is not None:
        if table.ndim != 2 or (rows is None and table.shape[0] != sequences):
            raise InvalidArgument(
                f"page_table must be [{sequences}, max_pages], not {list(table.shape)}"
            )
        room *= table.shape[1]
        if rows is not None:
            nearest = rows.clamp(0, table.shape[0] - 1)
            table, rows = torch.where((rows == nearest)[:, None], table[nearest], -1), None
    return CacheBatch(
        device=q.device,
        sequences=sequences,
        query_offsets=offsets,
        max_queries=max_queries,
        room=room,
        lengths=lengths,
        left_padding=left_padding,
        rows=rows,
        page_table=table,
    )
