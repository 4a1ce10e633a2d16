"""Head dims in multiples of 8 take the quick loaders, which is worth a copy of contiguous keys."""

from typing import Any

import torch

from nereid._attention import flash_attention
from nereid._errors import InvalidArgument


def attend_padded(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None, **options: Any
) -> torch.Tensor:
    if k.shape[-1] != q.shape[-1]:
        raise InvalidArgument(f"q has a head dim of {q.shape[-1]}, but k of {k.shape[-1]}")
    padded = [torch.nn.functional.pad(each, (0, -each.shape[-1] % 8)) for each in (q, k, v)]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return flash_attention(*padded, scale=scale, **options)[..., : v.shape[-1]].contiguous()
