"""FlashAttention's arguments in Nereid's terms, for the drop-ins of both its versions."""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument, no_gradient
from nereid._scoring import Scoring
from nereid._torch.refusals import require_strided


def require_usable(**tensors: object) -> None:
    """Refuses what an operator would, for a call that first runs torch's own or writes in steps."""
    given = {name: each for name, each in tensors.items() if isinstance(each, Tensor)}
    require_strided(**given)
    first_name, first = next(iter(given.items()), (None, None))
    for name, tensor in given.items():
        if first is not None and tensor.device != first.device:
            raise InvalidArgument(
                f"{name} is on {tensor.device}, but {first_name} is on {first.device}"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            raise no_gradient(name)
        if shows_its_memory(tensor) and not tensor.untyped_storage().nbytes() and tensor.numel():
            raise InvalidArgument(f"{name} has no memory: its storage is empty")


def shows_its_memory(tensor: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not torch._C._are_functorch_transforms_active()
        and not tensor._is_zerotensor()
    )


def mapped_with(tensor: Tensor, *others: object) -> Tensor:
    """Its `new_empty` can hold a result: under vmap, it is mapped if any of the inputs is."""
    if not torch._C._are_functorch_transforms_active():
        return tensor
    kin = tensor.new_empty(0, dtype=torch.float32)
    for each in others:
        if isinstance(each, Tensor):
            kin = kin + each.new_empty(0, dtype=torch.float32)
    return kin.to(tensor.dtype)


def new_lse(axes: tuple[int, ...], q: Tensor, *others: object) -> Tensor:
    """With these axes of q. `others` are the call's other inputs."""
    if q.is_nested:  # It has no shape to look at.
        require_strided(q=q)
    shape = q.shape
    return mapped_with(q, *others).new_empty([shape[axis] for axis in axes], dtype=torch.float32)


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
