"""Documents that are packed into one sequence, with FlashAttention's `cu_seq_lens_q` and `_k`."""

import torch
from transformers.utils import is_tracing

import nereid
from nereid.transformers._range_mask import Sizes


def document_ranges(
    query_offsets: torch.Tensor | None,
    key_offsets: torch.Tensor | None,
    sizes: Sizes,
    device: torch.device,
) -> torch.Tensor:
    """The keys of each query's own document, as int32 [1, 1, queries, 2]."""
    batch, queries, keys = sizes
    if query_offsets is None or key_offsets is None:
        raise nereid.InvalidArgument("cu_seq_lens_q and cu_seq_lens_k must be given together")
    if batch != 1 or queries != keys:
        raise nereid.Unsupported(
            "cu_seq_lens_q and cu_seq_lens_k need a batch of 1 with as many keys as queries, "
            f"not {batch} with {keys} keys and {queries} queries"
        )
    offsets, others = (torch.as_tensor(each).to(device) for each in (query_offsets, key_offsets))
    _check(offsets, others, queries)
    after = torch.bucketize(torch.arange(queries, device=device), offsets, right=True)
    return torch.stack([offsets[after - 1], offsets[after]], -1).int()[None, None]


def _check(offsets: torch.Tensor, others: torch.Tensor, tokens: int) -> None:
    rule = "cu_seq_lens_q and cu_seq_lens_k must be equal, and rise from 0 to the count of tokens"
    if offsets.ndim != 1 or offsets.shape != others.shape or offsets.shape[0] < 2:
        raise nereid.InvalidArgument(rule)
    is_valid = (offsets == others).all() & (offsets.diff() >= 0).all()
    is_valid &= (offsets[0] == 0) & (offsets[-1] == tokens)
    if is_tracing(offsets):
        torch._assert_async(is_valid, rule)
    elif not is_valid:
        raise nereid.InvalidArgument(rule)
