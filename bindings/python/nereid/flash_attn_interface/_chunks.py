"""`attention_chunk`: a query sees only the keys of its own chunk of positions, as in Llama 4."""

import torch
from torch import Tensor

from nereid._scoring import ScoreFunction, Scoring
from nereid.flash_attn_interface._cache_batch import CacheBatch

_OWN_CHUNK = ScoreFunction(
    range="if (position < 0) return {0, 0};\n"
    "const int begin = position - position % chunk(0);\n"
    "return {begin, begin + min(chunk(0), keys - begin)};",
    tensors={"chunk": ("i32", 1)},
)


def with_chunks(scoring: Scoring | None, chunk: int, device: torch.device) -> Scoring:
    soft_cap, window = (0.0, (-1, -1)) if scoring is None else (scoring.soft_cap, scoring.window)
    size = torch.full((1,), chunk, dtype=torch.int32, device=device)
    return Scoring(soft_cap, function=_OWN_CHUNK, function_tensors=(size,), window=window)


def split_at_chunks(batch: CacheBatch, chunk: int) -> CacheBatch:
    """A packed batch with a sequence for each chunk that may have queries.

    Attention over a cache takes no score function, so left padding hides the earlier chunks.
    """
    pieces = (max(batch.max_queries, 1) + 2 * chunk - 2) // chunk
    offsets, lengths = batch.packed_offsets(), batch.lengths_on_device()[:, None]
    padding = 0 if batch.left_padding is None else batch.left_padding[:, None]
    keys = (lengths - padding).clamp(min=0)
    index = (keys - 1) // chunk + torch.arange(1 - pieces, 1, device=batch.device)
    begins, ends = index * chunk, torch.minimum((index + 1) * chunk, keys)
    query_ends = torch.maximum(offsets[1:, None] - (keys - ends), offsets[:-1, None])
    # If `max_queries` was too small, a length out of range gives NaN and not a wrong result.
    is_covered = offsets.diff()[:, None] <= keys - begins[:, :1]
    own_lengths = torch.where(is_covered, torch.minimum(padding + ends.clamp(min=0), lengths), -1)

    def repeated(rows: Tensor | None) -> Tensor | None:
        return None if rows is None else rows.repeat_interleave(pieces, 0)

    return batch._replace(
        sequences=batch.sequences * pieces,
        query_offsets=torch.cat([offsets[:1], query_ends.flatten()]),
        max_queries=min(batch.max_queries, chunk),
        lengths=own_lengths.flatten(),
        left_padding=(padding + begins.clamp(min=0)).flatten(),
        rows=repeated(batch.rows_on_device() if batch.page_table is None else None),
        page_table=repeated(batch.page_table),
    )
