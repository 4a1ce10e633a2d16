"""`qv` adds qv . v to each score. That is MLA: the values are also the start of the keys."""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument, Unsupported
from nereid.flash_attn._arguments import require_usable, shows_its_memory


def check_qv(qv: Tensor, q: Tensor, k: Tensor, v: Tensor) -> None:
    require_usable(q=q, k=k, v=v, qv=qv)
    shape = (*q.shape[:-1], v.shape[-1])
    if qv.shape != shape or qv.dtype != q.dtype or k.shape[:-1] != v.shape[:-1]:
        raise InvalidArgument(
            f"qv must be {q.dtype} {list(shape)}, with a value for each key, but is {qv.dtype} "
            f"{list(qv.shape)}, with keys of {list(k.shape)} and values of {list(v.shape)}"
        )
    if q.itemsize == 1:
        raise Unsupported("qv cannot be used with 8-bit queries")


def join_qv(qv: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The q, k and v whose plain attention gives the same result."""
    if _lie_side_by_side(v, k):
        keys = v.as_strided((*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride())
    else:
        keys = torch.cat([v, k], -1)
    return torch.cat([qv, q], -1), keys, keys[..., : v.shape[-1]]


def _lie_side_by_side(left: Tensor, right: Tensor) -> bool:
    return (
        shows_its_memory(left)
        and shows_its_memory(right)
        and left.untyped_storage() is right.untyped_storage()
        and left.dtype == right.dtype
        and left.is_neg() == right.is_neg()
        and left.stride() == right.stride()
        and left.stride(-1) == 1
        and left.storage_offset() + left.shape[-1] == right.storage_offset()
        and not right.requires_grad  # A view of `left` would hide that it needs a gradient.
    )
