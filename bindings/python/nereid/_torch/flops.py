"""The arithmetic of attention, for FlopCounterMode.

As for torch's own attention, it is that of the two matrix products, whatever is masked. Where
lengths have no values, as in fake tensors, it is that of the longest that they could be.
"""

from collections.abc import Callable
from typing import Any

import torch

from nereid._torch.operators import Operators
from nereid._torch.schemas import Arguments, given

Formula = Callable[[Arguments], Any]


def register(operators: Operators, formula: Formula) -> None:
    from torch.utils.flop_counter import register_flop_formula

    packets = [operators.functional.overloadpacket, operators.launch.overloadpacket]
    register_flop_formula(packets, get_raw=True)(
        lambda *values, out_val=None: formula(operators.name_slots(values))
    )


def of_flash_attention(slots: Arguments) -> Any:
    q, k, v = slots["q"], slots["k"], slots["v"]
    if slots["heads_first"]:
        q, k = q.transpose(-2, -3), k.transpose(-2, -3)
    keys = _differences(slots["key_offsets"])
    return _count(q, v, slots["query_offsets"], keys, k.shape[-3])


def of_paged_attention(slots: Arguments) -> Any:
    v = slots["v_cache"]
    room = slots["block_table"].shape[-1] * v.shape[2]
    return _count(slots["q"], v, slots["query_offsets"], _values(slots["lengths"]), room)


def of_kv_cache_attention(slots: Arguments) -> Any:
    v, table = given(slots, "v_cache"), slots["block_table"]
    room = v.shape[1] * (1 if table is None else table.shape[1])
    new = 0 if slots["k"] is None else slots["k"].shape[1]
    most = room if slots["cache_seqlen"] is None else slots["cache_seqlen"] + new
    cached = _values(slots["cache_seqlens"]) or _differences(slots["cu_seqlens_k"])
    return _count(slots["q"], v, slots["cu_seqlens_q"], [each + new for each in cached], most)


def _values(tensor: torch.Tensor | None) -> list[int]:
    if tensor is None or type(tensor) is not torch.Tensor or tensor.is_meta:
        return []
    return tensor.tolist()


def _differences(offsets: torch.Tensor | None) -> list[int]:
    values = _values(offsets)
    return [end - begin for begin, end in zip(values, values[1:], strict=False)]


def _count(q: Any, v: Any, query_offsets: Any, keys: list[int], most_keys: int) -> Any:
    """`keys` has each sequence's length, or is empty if those are unknown."""
    all_queries = q.shape[:-2].numel()
    if not keys:
        pairs = all_queries * most_keys
    else:
        queries = _differences(query_offsets) or [all_queries // len(keys)] * len(keys)
        pairs = sum(rows * columns for rows, columns in zip(queries, keys, strict=True))
    return 2 * pairs * q.shape[-2] * (q.shape[-1] + v.shape[-1])
