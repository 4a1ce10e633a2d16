"""Puts Nereid's rotary embedding into the layers whose own is of the same form.

That form rotates half-split pairs, by tables whose second half repeats the first. `patch` finds it
by trying the model's code on a few tokens. Any other layer, table or call keeps the model's code.
"""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

import nereid
from nereid.transformers import _forwards
from nereid.transformers._forwards import Forward, ModuleClass

_APPLY = "apply_rotary_pos_emb"
_REPEATS = "_nereid_repeats_its_columns"


def install(model: torch.nn.Module) -> None:
    tables = [module for module in model.modules() if _makes_repeating_tables(module)]
    if not tables:
        return
    for module in tables:
        _forwards.change_forward(module, _marking_tables)
    kinds = {kind for kind in {type(each) for each in model.modules()} if _rotates_halves(kind)}
    for module in model.modules():
        if type(module) in kinds:
            _forwards.change_forward(module, _with_our_rotary)


def remove(model: torch.nn.Module) -> None:
    for module in model.modules():
        _forwards.restore_forward(module)


def _makes_repeating_tables(module: Any) -> bool:
    kind = type(module)
    if not kind.__module__.startswith("transformers.") or "RotaryEmbedding" not in kind.__name__:
        return False
    layer_types = [(each,) for each in getattr(module, "layer_types", ())] or [()]
    try:
        with torch.device("cpu"):
            trial = kind(module.config)  # Some remember the longest length that they have seen.
            arguments = torch.zeros(1), torch.arange(3)[None]
            tables = [table for each in layer_types for table in trial(*arguments, *each)]
        return all(table.ndim == 3 and torch.equal(*table.chunk(2, -1)) for table in tables)
    except Exception:  # It is made or called in another way.
        return False


def _rotates_halves(kind: ModuleClass) -> bool:
    if _APPLY not in _forwards.global_names(kind.forward):
        return False
    apply = inspect.unwrap(kind.forward).__globals__.get(_APPLY)
    # One that fails on tables narrower than a head is never given any.
    return bool(_agrees(apply, pairs=4)) and _agrees(apply, pairs=2) is not False


def _agrees(apply: Any, pairs: int) -> bool | None:
    """Whether it rotates the leading pairs of a head of 8 as Nereid does. None if it fails."""
    values = torch.arange(96, dtype=torch.float32, device="cpu").sin()
    heads = values.view(2, 1, 2, 3, 8)
    cos, sin = values[: 6 * pairs].view(2, 1, 3, pairs)
    x, y, rest = heads.split([pairs, pairs, 8 - 2 * pairs], -1)
    wanted = torch.cat([x * cos - y * sin, x * sin + y * cos, rest], -1)
    try:
        rotated = torch.stack(apply(*heads.clone(), cos.tile(2), sin.tile(2)))
    except Exception:
        return None
    return rotated.shape == wanted.shape and torch.allclose(rotated, wanted, atol=1e-5)


def _marking_tables(kind: ModuleClass) -> Forward:
    """Layers cannot check their tables without waiting for the GPU, so the tables carry a mark."""
    tried = kind.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        tables = kind.forward(*args, **kwargs)
        if kind.forward is tried:
            for table in tables:
                setattr(table, _REPEATS, True)
        return tables

    return forward


def _with_our_rotary(kind: ModuleClass) -> Forward:
    """The layer's own forward, so projections, norms and caches stay the model's business."""
    tried = kind.forward
    scope = inspect.unwrap(tried).__globals__
    apply = scope.get(_APPLY)
    # A pickle may be loaded where the class is no longer what `patch` tried.
    changed = _with_global(tried, _APPLY, _rotation_or(apply)) if _rotates_halves(kind) else tried

    def forward(*args: Any, **kwargs: Any) -> Any:
        # Other libraries replace these two in transformers itself, at any time.
        is_current = kind.forward is tried and scope.get(_APPLY) is apply
        return (changed if is_current else kind.forward)(*args, **kwargs)

    return forward


def _with_global(function: Any, name: str, value: object) -> Forward:
    """A copy of the function, in which a global name has another value."""
    scope, cells = function.__globals__, function.__closure__ or ()
    if inner := getattr(function, "__wrapped__", None):  # A decorator holds it in a cell.
        ours = types.CellType(_with_global(inner, name, value))
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    else:
        scope = {**scope, name: value}
        del scope["__name__"]  # Or torch.compile would look names up in the module itself.
    copy = types.FunctionType(function.__code__, scope, "forward", function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _rotation_or(own: Any) -> Callable[..., Any]:
    def apply(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 4 and not kwargs and _can_rotate(*args):
            return _rotate(*args)
        return own(*args, **kwargs)

    return apply


def _can_rotate(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> bool:
    if not (hasattr(cos, _REPEATS) and hasattr(sin, _REPEATS) and q.dtype == k.dtype):
        return False
    # The model's own code broadcasts what the kernel does not.
    q_shape, k_shape, table_shape = q.shape, k.shape, cos.shape
    return (
        len(q_shape) == len(k_shape) == len(table_shape) + 1 == 4
        and q_shape[0] == k_shape[0] >= table_shape[0]
        and q_shape[2] == k_shape[2] == table_shape[1]
        and q_shape[3] == k_shape[3]
    )


def _rotate(
    q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """By the model's own tables, so that every scaling gives the angles that it was trained on."""
    pairs = cos.shape[-1] // 2
    cos, sin = cos.narrow(-1, 0, pairs), sin.narrow(-1, 0, pairs)
    if cos.dtype != q.dtype:
        cos, sin = cos.float(), sin.float()
    q_out, k_out = torch.empty_like(q), torch.empty_like(k)
    nereid.rope(q, k, nereid.Rotary(cos=cos, sin=sin), q_out=q_out, k_out=k_out, heads_first=True)
    return q_out, k_out
