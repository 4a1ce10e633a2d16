"""Merging the partial results of split-KV."""

import torch
from torch import Tensor

from nereid._attention import merge
from nereid._errors import InvalidArgument
from nereid.flash_attn._arguments import mapped_with, require_usable

_MAX_PARTS = 16  # Of one call of `merge`.


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Merges [splits, batch, seqlen, heads, dim] by lse, [splits, batch, seqlen, heads].

    Returns `(out, lse)`, which have those shapes less the first axis.
    """
    require_usable(out_partial=out_partial, lse_partial=lse_partial, out=out)
    if out_partial.ndim != 5 or lse_partial.shape != out_partial.shape[:-1]:
        raise InvalidArgument(
            "out_partial must be [splits, batch, seqlen, heads, dim], and lse_partial the same "
            f"without dim, but they are {list(out_partial.shape)} and {list(lse_partial.shape)}"
        )
    if out is None:
        out = mapped_with(out_partial, lse_partial).new_empty(
            out_partial.shape[1:], dtype=out_dtype
        )
    elif out_dtype not in (None, out.dtype):
        raise InvalidArgument(f"out is {out.dtype}, but out_dtype is {out_dtype}")
    lse_partial = lse_partial.transpose(2, 3)
    lse = mapped_with(lse_partial, out_partial, out).new_empty(lse_partial.shape[1:])
    parts = list(zip(out_partial.unbind(), lse_partial.unbind(), strict=True))
    while len(parts) > _MAX_PARTS:
        parts = [(merge(parts[:_MAX_PARTS], lse=lse), lse), *parts[_MAX_PARTS:]]
        lse = torch.empty_like(lse)
    merge(parts, out=out, lse=lse)
    return out, lse.transpose(1, 2)
