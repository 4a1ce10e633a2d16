"""The calls of `_core` as torch operators, which only traced code uses.

An operator writes into tensors that are allocated ahead of it, and returns nothing. It takes the
fields of a named tuple one by one, an object as its number, and a config as text.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from nereid import _core, _handles
from nereid._interop import output_like, refuse_gradient
from nereid._rope import Rotary
from nereid._scoring import Scales, Scoring

_library = torch.library.Library("nereid", "DEF")

_HANDLES = ("runtime", "plan", "function", "frequencies")
# In a schema, `bool scoring` and its like say whether the tuple is given, and its fields follow.
_DEFAULTS: dict[str, Sequence[Any]] = {"scoring": Scoring(), "scales": Scales(), "rotary": Rotary()}
_SCORING = (
    "bool scoring, float soft_cap, Tensor? alibi_slopes, Tensor? bias, int? function, "
    "Tensor[] function_tensors, Tensor? mask, SymInt[] window, Tensor? sinks"
)
_SCALES = "bool scales, Tensor? q_scales, Tensor? k_scales, Tensor? v_scales"
_ROTARY = (
    "bool rotary, Tensor? positions, float? base, int? frequencies, Tensor? cos, Tensor? sin, "
    "int rotary_dim, bool interleaved, int[] sections, bool interleaved_sections, bool inverse"
)


def _pack(names: Sequence[str], arguments: Sequence[Any]) -> dict[str, Any]:
    packed: dict[str, Any] = {}
    for value in arguments:
        name = names[len(packed)]
        if name in _DEFAULTS:
            packed[name] = value is not None
            packed.update(_pack(names[len(packed) :], _DEFAULTS[name] if value is None else value))
        elif value is not None and name in _HANDLES:
            packed[name] = value._handle
        elif value is not None and name == "config":
            packed[name] = " ".join([f"{setting}={number}" for setting, number in value.items()])
        else:
            if isinstance(value, torch.Tensor) and value.requires_grad:
                refuse_gradient(name)
            packed[name] = value
    return packed


def _unpack(name: str, value: Any, rest: Iterator[tuple[str, Any]]) -> Any:
    if name in _DEFAULTS:
        fields = tuple([_unpack(*next(rest), rest) for _ in _DEFAULTS[name]])
        return fields if value else None
    if value is not None and name in _HANDLES:
        return _handles.live[value]
    if value is not None and name == "config":
        return {setting: int(number) for setting, number in re.findall(r"(\S+)=(\S+)", value)}
    return value


def _would_be_misplaced(tensor: torch.Tensor | None) -> bool:
    """torch 2.11 rebuilds a written view from its base, at a wrong offset if the base has one of
    its own or the view's is symbolic."""
    if tensor is None or not torch._is_functional_tensor(getattr(tensor, "elem", tensor)):
        return False
    base = getattr(tensor, "_inference_mode_base", None) if tensor._base is None else tensor._base
    if base is None:
        return False
    offsets = base.storage_offset(), tensor.storage_offset()
    return not all(isinstance(offset, int) for offset in offsets) or offsets[0] != 0


@torch.library.custom_op("nereid::copy", mutates_args=())
def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """The compiler would see through `clone`, and put the view back."""
    return tensor.clone()


_copy.register_fake(lambda tensor: tensor.clone())


def _define(name: str, *parts: str) -> Callable[..., Any]:
    schema = ", ".join(parts)
    parameters = schema.split(",")
    names = tuple(parameter.split()[-1] for parameter in parameters)
    written = [index for index, parameter in enumerate(parameters) if "!" in parameter]
    launch = getattr(_core, name.removesuffix("_in_place"))

    def register(own_name: str, function: Callable[..., None], key: str) -> Any:
        _library.define(f"{own_name}({schema}) -> ()", tags=(torch.Tag.pt2_compliant_tag,))
        _library.impl(own_name, function, key)
        return getattr(torch.ops.nereid, own_name).default

    def run(*arguments: Any) -> None:
        rest = zip(names, arguments, strict=True)
        launch(*[_unpack(each, value, rest) for each, value in rest])

    def write_safely(*arguments: Any) -> None:
        copies = {at: _copy(arguments[at]) for at in written if _would_be_misplaced(arguments[at])}
        opaque(*[copies.get(at, value) for at, value in enumerate(arguments)])
        for at, copy in copies.items():
            arguments[at].copy_(copy)

    def trace(*arguments: Any) -> Any:
        packed = _pack(names, arguments)
        if "out" in packed and packed["out"] is None:
            values = packed["v_cache" if "v_cache" in packed else "v"]
            packed["out"] = output_like(packed["q"], values, packed.get("heads_first", False))
        operator(*packed.values())
        return packed.get("out")

    opaque = register(f"launch_{name}", run, "CompositeExplicitAutograd")
    torch.library.register_fake(opaque, lambda *_: None, lib=_library)
    operator = register(name, write_safely, "CompositeImplicitAutograd")
    return trace


def _define_both(name: str, is_in_place: Callable[..., bool], *parts: str) -> Callable[..., Any]:
    """For a call that writes the tensors marked with * only if `is_in_place(*arguments)`."""
    schema = ", ".join(parts)
    reading = _define(name, re.sub(r"\(\w\*\)", "", schema))
    writing = _define(f"{name}_in_place", schema.replace("*", "!"))
    return lambda *arguments: (writing if is_in_place(*arguments) else reading)(*arguments)


def usual_sdpa(*_: Any) -> None:
    """A shortcut that saves only the host's time, so traced code never takes it."""


def flash_attention_unless_odd(runtime: None, stream: None, q: torch.Tensor, *rest: Any) -> Any:
    return None if q.shape[-1] % 8 else flash_attention(runtime, stream, q, *rest)


_RUNTIME = "int? runtime, int? stream"
_PLAN = "int plan, int? stream"

rope = _define_both(
    "rope",
    lambda runtime, stream, q, q_out, *_: q_out is None,
    _RUNTIME,
    "Tensor(a*) q, Tensor(b!)? q_out, Tensor(c*)? k, Tensor(d!)? k_out, bool heads_first",
    _ROTARY,
    "str? config",
)
stacked_rope = _define("stacked_rope", _RUNTIME, "Tensor(a!) qk, Tensor position_ids, str? config")
flash_attention = _define(
    "flash_attention",
    _RUNTIME,
    "Tensor q, Tensor k, Tensor v, bool heads_first, Tensor(a!) out, Tensor(b!)? lse",
    "bool causal, float? scale",
    _SCORING,
    _SCALES,
    "Tensor? query_offsets, Tensor? key_offsets, str? config",
)
merge = _define(
    "merge", _RUNTIME, "Tensor[] outs, Tensor[] lses, Tensor(a!) out, Tensor(b!)? lse, str? config"
)
append = _define_both(
    "append",
    lambda plan, stream, k, v, k_cache, v_cache, slots, scales, q, q_out, *_: q_out is None,
    _PLAN,
    "Tensor k, Tensor v, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor slots",
    _SCALES,
    "Tensor(c*)? q, Tensor(d!)? q_out",
    _ROTARY,
    "str? config",
)
paged_attention = _define(
    "paged_attention",
    _PLAN,
    "Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor lengths",
    "Tensor(a!) out, Tensor(b!)? lse, float? scale",
    _SCORING,
    _SCALES,
    "Tensor? query_offsets, Tensor? page_offsets, bool causal, Tensor? tree_mask",
    "bool shared_prefixes, bool batch_invariant, SymInt max_queries, str? config",
)
# It writes only to the plan. Claiming the lengths keeps it in the graph, ahead of the attention.
find_shared_prefixes = _define(
    "find_shared_prefixes",
    _PLAN,
    "Tensor block_table, Tensor(a!) lengths, Tensor? query_offsets, Tensor? page_offsets",
)
kv_cache_attention = _define_both(
    "kv_cache_attention",
    lambda runtime, stream, q, k_cache, v_cache, out, lse, k, *_: k is not None,
    _RUNTIME,
    "Tensor q, Tensor(a*) k_cache, Tensor(b*) v_cache, Tensor(c!) out, Tensor(d!)? lse",
    "Tensor? k, Tensor? v, Tensor? cos, Tensor? sin, bool interleaved",
    "Tensor? cached, SymInt? cached_by_all, Tensor? key_offsets, Tensor? query_offsets",
    "SymInt max_queries, Tensor? rows, Tensor? left_padding, Tensor? block_table",
    "bool causal, float? scale",
    _SCORING,
)
