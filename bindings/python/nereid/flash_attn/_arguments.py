"""FlashAttention's arguments in Nereid's terms, for the drop-ins of both its versions."""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument
from nereid._scoring import Scoring
from nereid._torch.refusals import require_strided


def new_lse(axes: tuple[int, ...], q: Tensor, *others: object) -> Tensor:
    """With these axes of q. Under vmap it is mapped if any input is, as their sum would be."""
    if q.is_nested:  # It has no shape to look at.
        require_strided(q=q)
    shape = q.shape
    if torch._C._are_functorch_transforms_active():
        for each in others:
            if isinstance(each, Tensor):
                q = q.new_empty(0, dtype=torch.float32) + each.new_empty(0, dtype=torch.float32)
    return q.new_empty([shape[axis] for axis in axes], dtype=torch.float32)


def as_scoring(
    window: tuple[int, int], soft_cap: float, slopes: Tensor | None = None
) -> Scoring | None:
    left, right = window
    if left < 0 and right < 0 and soft_cap <= 0.0 and slopes is None:
        return None
    return Scoring(max(soft_cap, 0.0), slopes, window=(max(left, -1), max(right, -1)))


def unstack(name: str, stacked: Tensor, count: int, rank: int) -> tuple[Tensor, ...]:
    """Views of the tensors in [..., count, heads, head_dim]."""
    require_strided(**{name: stacked})
    if stacked.ndim != rank or stacked.shape[-3] != count:
        tokens = "batch, seqlen" if rank == 5 else "tokens"
        raise InvalidArgument(
            f"{name} must be [{tokens}, {count}, heads, head_dim], not {list(stacked.shape)}"
        )
    # Unlike `unbind`, this gives views that autograd allows to be written.
    return tuple(stacked.select(-3, index) for index in range(count))


def split_qkv(qkv: Tensor, q_heads: int | None) -> tuple[Tensor, ...]:
    """Takes [batch, seqlen, 3, heads, head_dim], or all the heads of q, k and v along one axis."""
    if qkv.ndim != 4:
        return unstack("qkv", qkv, 3, 5)
    heads = qkv.shape[2]
    if q_heads is None or not 0 < q_heads < heads or (heads - q_heads) % 2:
        raise InvalidArgument(
            f"num_heads_q must leave as many of qkv's {heads} heads to k as to v, but is {q_heads}"
        )
    first_value = (heads + q_heads) // 2
    return qkv[:, :, :q_heads], qkv[:, :, q_heads:first_value], qkv[:, :, first_value:]


def require_one_each(name: str, values: Tensor, batch: int) -> None:
    if values.shape != (batch,) or values.dtype not in (torch.int32, torch.int64):
        raise InvalidArgument(
            f"{name} must be int32 or int64 [{batch}], not {values.dtype} {list(values.shape)}"
        )


def locate_tokens(offsets: Tensor, tokens: int) -> tuple[Tensor, Tensor]:
    """Each packed token's sequence, and its index there, which is negative for padding."""
    token = torch.arange(tokens, device=offsets.device, dtype=offsets.dtype)
    sequence = torch.searchsorted(offsets[1:-1].contiguous(), token, right=True)
    return sequence, torch.where(token < offsets[-1], token - offsets[sequence], -1)
