"""The drop-in for PyTorch's attention."""

import math
from typing import Any

import torch

from nereid._dispatch import operations
from nereid._errors import InvalidArgument, no_dropout
from nereid._padding import attend_padded
from nereid._scoring import Scoring
from nereid._torch.refusals import require_strided

_is_any_autocast_enabled = torch._C._is_any_autocast_enabled


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`, whose causal mask is top-left."""
    if dropout_p:
        raise no_dropout(dropout_p)
    if _is_any_autocast_enabled():
        query, key, value = _autocast(query), _autocast(key), _autocast(value)
        if attn_mask is not None and not hasattr(attn_mask, "variant"):
            attn_mask = _autocast(attn_mask)

    if attn_mask is None:
        try:
            usual: torch.Tensor | None = operations().usual_sdpa(
                query, key, value, is_causal=is_causal, enable_gqa=enable_gqa, scale=scale
            )
            if usual is not None:
                return usual
        except InvalidArgument:
            # The library takes five axes at most. Asking first would slow every call.
            if query.ndim == key.ndim == value.ndim == 4:
                raise

    if query.is_nested or key.is_nested or value.is_nested:  # They have no shape to look at.
        require_strided(query=query, key=key, value=value)
    q, k, v = query.shape, key.shape, value.shape
    if not (
        len(q) == len(k) == len(v) == 4
        and q[0] == k[0] == v[0]
        and k[1] == v[1]
        and (enable_gqa or k[1] == q[1] or k[1] == 1)
    ):
        return _broadcast_and_attend(
            query, key, value, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
        )

    scoring = None
    causal = False
    if attn_mask is not None:
        # A `CausalBias` only describes a mask. As a tensor, it holds uninitialised memory.
        if hasattr(attn_mask, "variant"):
            if is_causal:
                raise InvalidArgument("give a CausalBias or is_causal=True, but not both")
            causal = _is_bottom_right(attn_mask)
            is_causal = not causal
        else:
            mask = attn_mask if attn_mask.ndim == 4 else _with_four_axes(attn_mask)
            scoring = Scoring(mask=mask) if mask.dtype == torch.bool else Scoring(bias=mask)
    if is_causal and q[2] == k[2]:
        causal = True
    elif is_causal:
        key, value, scoring = _align_top_left(q[2], key, value, scoring or Scoring())

    if q[3] % 8 or v[3] % 8:
        return attend_padded(
            query, key, value, scale, causal=causal, scoring=scoring, heads_first=True
        )
    out: torch.Tensor = operations().flash_attention(
        query, key, value, heads_first=True, causal=causal, scale=scale, scoring=scoring
    )
    return out


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    """As autocast treats each argument of torch's own attention."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if tensor.is_meta or not torch.is_autocast_enabled(device):
        return tensor
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(device)) if is_eligible else tensor


def _is_bottom_right(bias: Any) -> bool:
    """torch takes any square `CausalBias` for `is_causal`, whatever the sizes of the call."""
    return bool(bias.variant.name == "LOWER_RIGHT" and bias.seq_len_q != bias.seq_len_kv)


def _with_four_axes(mask: torch.Tensor) -> torch.Tensor:
    if mask.is_nested:
        require_strided(attn_mask=mask)
    return mask[(None,) * (4 - mask.ndim)]


def _align_top_left(
    queries: int, key: torch.Tensor, value: torch.Tensor, scoring: Scoring
) -> tuple[torch.Tensor, torch.Tensor, Scoring]:
    """Query i sees keys up to i: a window, once the keys that none sees are cut off."""
    keys = key.shape[2]
    if queries > keys:
        return key, value, scoring._replace(window=(-1, queries - keys))
    if value.shape[2] != keys:
        raise InvalidArgument(f"key has {keys} tokens, but value has {value.shape[2]}")

    def columns(mask: object) -> torch.Tensor | None:
        if not isinstance(mask, torch.Tensor):
            return None
        require_strided(attn_mask=mask)
        if mask.shape[-1] not in (1, keys):
            raise InvalidArgument(f"key has {keys} tokens, but attn_mask has {mask.shape[-1]}")
        return mask[..., :queries]

    cut = Scoring(bias=columns(scoring.bias), mask=columns(scoring.mask), window=(-1, 0))
    return key[:, :, :queries], value[:, :, :queries], cut


def _broadcast_and_attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    *,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> torch.Tensor:
    """Brings any leading axes to one batch axis and one of heads."""
    tensors = [query, key, value]
    if min(each.ndim for each in tensors) < 2:
        raise InvalidArgument("query, key and value must each have at least 2 axes")
    rank = max(each.ndim for each in tensors)
    tensors = [each[(None,) * (max(rank, 4) - each.ndim)] for each in tensors]
    q_heads, k_heads, v_heads = (each.shape[-3] for each in tensors)
    heads = max(q_heads, k_heads, v_heads) if q_heads == 1 else q_heads
    kv_heads = math.lcm(k_heads, v_heads)
    if not enable_gqa and any(count not in (1, heads) for count in (k_heads, v_heads)):
        raise InvalidArgument(
            f"query has {q_heads} heads, key {k_heads} and value {v_heads}; "
            "to share them in groups, pass enable_gqa=True"
        )
    batch = torch.broadcast_shapes(*[each.shape[:-3] for each in tensors])
    if heads == 0:  # With three axes, that is an empty batch.
        return query.new_empty((*batch, 0, query.shape[-2], value.shape[-1])[-rank:])

    def flatten(tensor: torch.Tensor, wanted_heads: int) -> torch.Tensor:
        if tensor.shape[-3] not in (1, wanted_heads):
            tensor = tensor.repeat_interleave(wanted_heads // tensor.shape[-3], -3)
        return tensor.expand(*batch, wanted_heads, -1, -1).flatten(0, -4)

    if attn_mask is not None and attn_mask.ndim > 3:
        attn_mask = flatten(attn_mask, attn_mask.shape[-3])
    q, k, v = map(flatten, tensors, (heads, kv_heads, kv_heads))
    out = scaled_dot_product_attention(
        q, k, v, attn_mask, is_causal=is_causal, scale=scale, enable_gqa=True
    )
    return out.reshape((*batch, *out.shape[1:])[-rank:])
