"""The arguments of each call of `_core`, and how they become those of an operator.

An operator takes only tensors, numbers and text, in what are here called its slots. So a named
tuple goes field by field, and an object or a config as text.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import torch

from nereid._errors import Unsupported
from nereid._frequencies import RopeFrequencies
from nereid._handles import Resource
from nereid._scoring import ScoreFunction
from nereid._shapes import PackedFormat

Arguments = dict[str, Any]


def _parse(text: str) -> dict[str, str]:
    """From each name to its type."""
    return {name: kind for kind, name in map(str.split, text.split(","))}


# Types here are torch's, but any may be None. A tensor with ! is written, and one with * may be.
_TUPLES = {
    "Scoring": _parse(
        "float soft_cap, Tensor alibi_slopes, Tensor bias, ScoreFunction function, "
        "Tensor[] function_tensors, Tensor mask, SymInt[] window, Tensor sinks"
    ),
    "Scales": _parse("Tensor q_scales, Tensor k_scales, Tensor v_scales"),
    "Rotary": _parse(
        "Tensor positions, float base, RopeFrequencies frequencies, Tensor cos, Tensor sin, "
        "int rotary_dim, bool interleaved, int[] sections, bool interleaved_sections, bool inverse"
    ),
}
_OBJECTS: dict[str, Any] = {
    "ScoreFunction": ScoreFunction,
    "RopeFrequencies": RopeFrequencies,
    "Resource": Resource,
}
_IN_PLACE = "_in_place"


class Schema:
    def __init__(
        self,
        name: str,
        parameters: str,
        *,
        values: str | None = None,
        out_shape: Callable[[Arguments], tuple[Any, ...]] | None = None,
        is_written: Callable[[str, Arguments], bool] = lambda name, arguments: False,
        writes_plan: bool = False,
    ) -> None:
        """`values` names the tensor that `out` is as wide as. Or `out` is like x, but of
        `out_shape`. `is_written` decides for a *."""
        self.name = name
        self.parameters = _parse(parameters)
        self.values = values
        self.out_shape = out_shape
        self.makes_out = values is not None or out_shape is not None
        self.is_written = is_written
        self.writes_plan = writes_plan
        self.slots = dict(_slots_of(self.parameters))
        self.written = tuple(slot for slot, kind in self.slots.items() if kind == "Tensor!")
        self._tensors = tuple(slot for slot, kind in self.slots.items() if "Tensor" in kind)

    def signature(self, *, writes: bool) -> str:
        def declare(slot: str, kind: str) -> str:
            if kind == "Tensor!":
                return f"Tensor({slot}!)? {slot}" if writes else f"Tensor? {slot}"
            return f"{kind} {slot}" if kind in ("bool", "Tensor[]") else f"{kind}? {slot}"

        parameters = ", ".join(declare(slot, kind) for slot, kind in self.slots.items())
        return f"({parameters}) -> {'()' if writes else 'Tensor[]'}"

    def pack(self, arguments: Arguments, is_guarded: bool) -> Arguments:
        slots: Arguments = {}
        for name, kind in self.parameters.items():
            value = arguments.get(name)
            if kind in _TUPLES:
                fields = _TUPLES[kind]
                if value is not None and not (
                    isinstance(value, tuple) and len(value) == len(fields)
                ):
                    raise _wrong_type(name, value)
                slots[name] = value is not None
                for index, (field, field_kind) in enumerate(fields.items()):
                    item = None if value is None else value[index]
                    slots[field] = _encode(field, field_kind, item, is_guarded)
            elif kind == "Tensor*":
                pair = (None, value) if self.is_written(name, arguments) else (value, None)
                slots[name], slots[name + _IN_PLACE] = pair
            else:
                slots[name] = _encode(name, kind, value, is_guarded)
        return slots

    def unpack(self, slots: Arguments) -> Arguments:
        arguments: Arguments = {}
        for name, kind in self.parameters.items():
            value = slots[name]
            if value is None:
                if kind == "Tensor*":
                    arguments[name] = slots[name + _IN_PLACE]
            elif kind not in _TUPLES:
                arguments[name] = _decode(name, kind, value)
            elif value:
                fields = _TUPLES[kind].items()
                arguments[name] = tuple([_decode(*field, slots[field[0]]) for field in fields])
        return arguments

    def tensors(self, slots: Arguments) -> list[tuple[str, Any]]:
        """Those that are given, each with its slot."""
        found = []
        for slot in self._tensors:
            value = slots[slot]
            if isinstance(value, list):
                found += [(slot, each) for each in value]
            elif value is not None:
                found.append((slot, value))
        return found

    def outputs(self, slots: Arguments) -> list[str]:
        """The slots that this call writes."""
        return [slot for slot in self.written if slots[slot] is not None]


def given(slots: Arguments, name: str) -> Any:
    """The argument of this name, whether or not it is written."""
    return slots.get(name + _IN_PLACE) if slots[name] is None else slots[name]


def argument_of(slot: str) -> str:
    return slot.removesuffix(_IN_PLACE)


def _slots_of(parameters: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, kind in parameters.items():
        if kind in _TUPLES:
            yield name, "bool"  # Whether it is given.
            yield from _slots_of(_TUPLES[kind])
        elif kind == "Tensor*":
            yield from ((name, "Tensor"), (name + _IN_PLACE, "Tensor!"))
        else:
            yield name, "str" if kind in _OBJECTS or kind == "Config" else kind


def _wrong_type(name: str, value: object) -> TypeError:
    return TypeError(f"{name} cannot be a {type(value).__name__}")


def _encode(name: str, kind: str, value: Any, is_guarded: bool) -> Any:
    if kind == "bool":
        return bool(value)
    if value is None:
        return [] if kind == "Tensor[]" else None
    if kind in _OBJECTS:
        if not isinstance(value, _OBJECTS[kind]):
            raise _wrong_type(name, value)
        return value._as_text(is_guarded)
    if kind == "Config":
        return "{" + ", ".join([f'"{key}": {int(number)}' for key, number in value.items()]) + "}"
    if kind == "float" and isinstance(value, torch.Tensor):
        raise Unsupported(
            f"{name} is a tensor, whose value and gradient would be lost; give a float"
        )
    return list(value) if kind.endswith("[]") else value


def _decode(name: str, kind: str, value: Any) -> Any:
    if value is None:
        return None
    if kind in _OBJECTS:
        return _OBJECTS[kind]._from_text(value, name)
    return json.loads(value) if kind == "Config" else value


def _has_no_output(name: str, arguments: Arguments) -> bool:
    return arguments.get(name + "_out") is None


_ON_RUNTIME = "Resource runtime, int stream"
_ON_PLAN = "Resource plan, int stream"

ROPE = Schema(
    "rope",
    "Tensor* q, Tensor* k, Tensor! q_out, Tensor! k_out, bool heads_first, Rotary rotary, "
    f"Config config, {_ON_RUNTIME}",
    is_written=_has_no_output,
)
STACKED_ROPE = Schema("stacked_rope", "Tensor! qk, Tensor position_ids, Config config")
FLASH_ATTENTION = Schema(
    "flash_attention",
    "Tensor q, Tensor k, Tensor v, bool heads_first, Tensor! out, Tensor! lse, bool causal, "
    "float scale, Scoring scoring, Scales scales, Tensor query_offsets, Tensor key_offsets, "
    f"Config config, bool batch_invariant, {_ON_RUNTIME}",
    values="v",
)
MERGE = Schema(
    "merge",
    f"Tensor[] outs, Tensor[] lses, Tensor! out, Tensor! lse, Config config, {_ON_RUNTIME}",
    values="outs",
)
APPEND = Schema(
    "append",
    "Tensor k, Tensor v, Tensor! k_cache, Tensor! v_cache, Tensor slots, Scales scales, "
    f"Tensor* q, Tensor! q_out, Rotary rotary, Config config, {_ON_PLAN}",
    is_written=_has_no_output,
)
_PAGED = (
    "Tensor block_table, Tensor lengths, Tensor! out, Tensor! lse, float scale, Scoring scoring, "
    "Scales scales, Tensor query_offsets, Tensor page_offsets, bool causal, Tensor tree_mask, "
    "bool shared_prefixes, bool batch_invariant, SymInt max_queries, Config config"
)
PAGED_ATTENTION = Schema(
    "paged_attention",
    f"Tensor q, Tensor k_cache, Tensor v_cache, {_PAGED}, {_ON_PLAN}",
    values="v_cache",
)
ATTENTION_STEP = Schema(
    "attention_step",
    f"Tensor q, Tensor! k_cache, Tensor! v_cache, {_PAGED}, Tensor k, Tensor v, Tensor slots, "
    f"Tensor q_norm, Tensor k_norm, float norm_eps, Rotary rotary, {_ON_PLAN}",
    values="v_cache",
)
# It writes only to the plan. Claiming the lengths keeps it in the graph, ahead of the attention.
FIND_SHARED_PREFIXES = Schema(
    "find_shared_prefixes",
    f"Tensor block_table, Tensor! lengths, Tensor query_offsets, Tensor page_offsets, {_ON_PLAN}",
    writes_plan=True,
)
KV_CACHE_ATTENTION = Schema(
    "kv_cache_attention",
    "Tensor q, Tensor* k_cache, Tensor* v_cache, Tensor! out, Tensor! lse, Tensor k, Tensor v, "
    "Tensor rotary_cos, Tensor rotary_sin, bool interleaved, Tensor cache_seqlens, "
    "SymInt cache_seqlen, Tensor cu_seqlens_k, Tensor cu_seqlens_q, SymInt max_seqlen_q, "
    "Tensor cache_batch_idx, Tensor cache_leftpad, Tensor block_table, bool causal, "
    "float softmax_scale, Scoring scoring, bool batch_invariant",
    values="v_cache",
    is_written=lambda name, arguments: arguments.get("k") is not None,
)
QUANTIZED_LINEAR = Schema(
    "quantized_linear",
    "Tensor x, Tensor packed, int[] format, Tensor! out, Tensor bias, Config config, "
    f"{_ON_RUNTIME}",
    out_shape=lambda slots: (*slots["x"].shape[:-1], PackedFormat(*slots["format"]).outputs),
)
DEQUANTIZE_WEIGHTS = Schema(
    "dequantize_weights", f"Tensor packed, int[] format, Tensor! dense, {_ON_RUNTIME}"
)
