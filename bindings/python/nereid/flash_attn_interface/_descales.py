"""What the stored values of 8-bit tensors are multiplied by."""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument, Unsupported
from nereid._scoring import Scales
from nereid.flash_attn._arguments import locate_tokens, mapped_with

Descales = tuple[Tensor | None, Tensor | None, Tensor | None]

_NAMES = "q_descale", "k_descale", "v_descale"


def checked_descales(descales: Descales, q: Tensor, k: Tensor, batch: int) -> Descales | None:
    """Each as [batch, kv_heads]. Engines also pass them with 16-bit tensors, which have none."""
    if k.itemsize != 1 or all(each is None for each in descales):
        return None
    if q.itemsize != 1:
        raise Unsupported(f"k_descale and v_descale need 8-bit queries, but q is {q.dtype}")
    shape = batch, k.shape[-2]
    for name, each in zip(_NAMES, descales, strict=True):
        if each is not None and (each.dtype != torch.float32 or each.shape != shape):
            raise InvalidArgument(
                f"{name} must be float32 [batch, kv_heads], {list(shape)}, "
                f"not {each.dtype} {list(each.shape)}"
            )
    return descales


def as_scales(descales: Descales | None, repeats: int = 1) -> Scales | None:
    """For a batch in which each sequence has become so many."""
    if descales is None:
        return None
    if repeats == 1:
        return Scales(*descales)
    return Scales(
        *[None if each is None else each.repeat_interleave(repeats, 0) for each in descales]
    )


def multiply_heads_(x: Tensor, offsets: Tensor | None, *descales: Tensor | None) -> Tensor:
    """Multiplies each head of queries or outputs by the descales of its sequence and KV head.

    That is in place, except under vmap, which may map only the descales.
    """
    given = [each for each in descales if each is not None]
    if given and x.numel():
        factor = given[0] if len(given) == 1 else given[0] * given[1]
        by_token = factor[:, None] if offsets is None else factor[locate_tokens(offsets, len(x))[0]]
        if (kin := mapped_with(x, by_token)) is not x:
            x = kin.new_empty(x.shape).copy_(x)
        x.unflatten(-2, (factor.shape[1], -1)).mul_(by_token[..., None, None])
    return x
