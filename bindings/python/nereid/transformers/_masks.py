"""transformers' mask interface: eager attention's mask, as key ranges wherever they can say it."""

from typing import Any

import torch
from transformers import masking_utils
from transformers.utils import is_tracing

import nereid
from nereid.transformers._documents import packing_for
from nereid.transformers._range_mask import Visible, range_mask


def make_mask(**request: Any) -> torch.Tensor:
    """The kernel skips the tiles outside a query's range, and needs no [queries, keys] tensor."""
    padding = request.get("attention_mask")
    if padding is not None and padding.ndim != 2:
        raise nereid.InvalidArgument(
            f"an attention mask must have 2 or 4 axes, but has the shape {list(padding.shape)}"
        )
    mask = _mask_for(request)
    mask.packing = packing_for(request)  # type: ignore[attr-defined]  # A tracer's mask too.
    return mask


def _mask_for(request: dict[str, Any]) -> torch.Tensor:
    function = request.get("mask_function", masking_utils.causal_mask_function)
    if function is masking_utils.bidirectional_mask_function:
        return _band_mask(request, causal=False, window=None)
    if function is masking_utils.causal_mask_function:
        return _band_mask(request, causal=True, window=None)
    if _is_sliding_window(request):
        return _band_mask(request, causal=True, window=request["local_size"])
    return _evaluated_mask(request)


def _is_sliding_window(request: dict[str, Any]) -> bool:
    # transformers allows the skip only if nothing else is laid over the window or the chunks.
    size, config = request.get("local_size"), request.get("config")
    return bool(
        request.get("allow_is_causal_skip")
        and size is not None
        and size == getattr(config, "sliding_window", None)
        and size != getattr(config, "attention_chunk_size", None)
    )


def _band_mask(request: dict[str, Any], causal: bool, window: int | None) -> torch.Tensor:
    queries, keys = request["q_length"], request["kv_length"]
    first_key = request.get("kv_offset", 0)
    first_query = request.get("q_offset", 0) - first_key  # A tensor, with a static cache.
    padding = masking_utils.prepare_padding_mask(request.get("attention_mask"), keys, first_key)
    if padding is not None:
        padding = padding[: request["batch_size"], first_key : first_key + keys].bool()
        if not is_tracing(padding) and padding.all():
            padding = None

    if padding is None:
        is_newest = not isinstance(first_query, torch.Tensor) and first_query + queries == keys
        if not causal or (is_newest and (window is None or keys <= window)):
            return _as_mask(request, causal=causal)

    position = torch.arange(queries, device=request.get("device")) + first_query
    end = position + 1 if causal else torch.full_like(position, keys)
    begin = torch.zeros_like(position) if window is None else end - window
    if padding is None:
        return _as_mask(request, torch.stack([begin, end], -1))
    first, last, has_holes = _extent(padding[:, None])
    ranges = torch.stack([torch.maximum(begin, first), torch.minimum(end, last)], -1)
    return _as_mask(request, ranges, padding[:, None, None] if has_holes else None)


def _evaluated_mask(request: dict[str, Any]) -> torch.Tensor:
    """Chunks, packed documents and image blocks are ranges too, but only their values show it."""
    never_none = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    seen = masking_utils.sdpa_mask(**{**request, **never_none})
    begin, end, has_holes = _extent(seen[:, 0])
    return _as_mask(request, torch.stack([begin, end], -1), seen if has_holes else None)


def _extent(seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, bool]:
    """Where each row's true values begin and end, and whether any row may have a hole."""
    flags = seen.to(torch.uint8)
    begin = flags.argmax(-1)
    end = (seen.shape[-1] - flags.flip(-1).argmax(-1)) * seen.any(-1)
    if is_tracing(seen):
        return begin, end, True
    starts_a_run = seen[..., 1:] > seen[..., :-1]
    starts_a_run &= torch.arange(1, seen.shape[-1], device=seen.device) > begin[..., None]
    return begin, end, bool(starts_a_run.any())


def _as_mask(
    request: dict[str, Any],
    ranges: torch.Tensor | None = None,
    kept: torch.Tensor | None = None,
    causal: bool = False,
) -> torch.Tensor:
    batch, queries, keys = request["batch_size"], request["q_length"], request["kv_length"]
    if ranges is not None:
        ranges = ranges.int().unsqueeze(-3).expand(batch, 1, queries, 2)
    dtype, device = request.get("dtype", torch.float32), request.get("device", "cpu")
    return range_mask((batch, queries, keys), Visible(causal, ranges, kept), dtype, device)
