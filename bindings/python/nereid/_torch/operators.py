"""Registers three operators for each call.

- `nereid::NAME` writes nothing. It returns the new value of each tensor that the call would write,
  and then `out` if that is not given.
- `nereid::launch_NAME` writes in place, and returns nothing.
- `nereid::NAME_` is the same, but decomposes into whichever of those two is right in its trace.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor

from nereid import _core
from nereid._errors import InvalidArgument, Unsupported
from nereid._interop import output_like
from nereid._torch import refusals
from nereid._torch.fast_path import PLAIN_KEYS
from nereid._torch.offsets import would_be_misplaced
from nereid._torch.schemas import Arguments, Schema, argument_of, given

_C: Any = torch._C
_library = torch.library.Library("nereid", "DEF")


def _define(name: str, signature: str) -> Any:
    _library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    return getattr(torch.ops.nereid, name).default


# The compiler would see through `clone`, and put the view back.
_copy = _define("copy", "(Tensor tensor) -> Tensor")
_library.impl(_copy, lambda tensor: tensor.clone(), "CompositeExplicitAutograd")


def new_out(schema: Schema, slots: Arguments, kin: torch.Tensor | None = None) -> list[Any]:
    """The result that the call has to allocate, if any."""
    if schema.out_shape is not None and slots["out"] is None:
        return [slots["x"].new_empty(schema.out_shape(slots))]
    if schema.values is None or slots["out"] is not None:
        return []
    values = given(slots, schema.values)
    q, values = (values[0], values[0]) if isinstance(values, list) else (slots["q"], values)
    if q is None or values is None or q.ndim == 0 or values.ndim == 0:
        raise InvalidArgument("the queries and the values must be tensors with a head dim")
    return [output_like(q, values, slots.get("heads_first", False), kin)]


class Operators:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._native = getattr(_core.dispatched, schema.name)
        self.functional = _define(schema.name, schema.signature(writes=False))
        self.launch = _define(f"launch_{schema.name}", schema.signature(writes=True))
        self.in_place = _define(f"{schema.name}_", schema.signature(writes=True))

        self._register(self.functional, "CompositeExplicitAutograd", self._run_on_copies)
        self._register(self.functional, "Meta", self._allocate)
        self._register_below_autograd(self.functional, "Autograd")
        torch.library.register_vmap(self.functional, self._map_functional, lib=_library)

        self._register(self.launch, "CompositeExplicitAutograd", self._run)
        self._register(self.launch, "Meta", self._check_devices)
        self._register(self.launch, "Negative", self._launch_negated)
        self._register_below_autograd(self.launch, "Autograd")
        self._register_below_autograd(self.launch, "ADInplaceOrView")
        torch.library.register_vmap(self.launch, self._map_launch, lib=_library)

        self._register(self.in_place, "CompositeImplicitAutograd", self._decompose)
        for key in ("FuncTorchBatchedDecomposition", "Functionalize", "Negative"):
            self._register(self.in_place, key, self._decompose)

    def name_slots(self, values: Any) -> Arguments:
        return dict(zip(self.schema.slots, values, strict=True))

    def _register(self, operator: Any, key: str, kernel: Callable[[Arguments], Any]) -> None:
        _library.impl(operator, lambda *values: kernel(self.name_slots(values)), key)

    def _register_below_autograd(self, operator: Any, key: str) -> None:
        moves_versions = operator is self.launch and not self.schema.writes_plan
        run = self._run if operator is self.launch else self._run_on_copies

        def kernel(keys: Any, *values: Any) -> Any:
            slots = self.name_slots(values)
            if key == "Autograd":
                refusals.require_no_derivative(self.schema, slots)
            if not keys.raw_repr() & ~PLAIN_KEYS:  # As in compiled code, where it saves 8 us.
                return run(slots)
            with _C._AutoDispatchBelowADInplaceOrView():
                result = operator.redispatch(keys & _C._after_ADInplaceOrView_keyset, *values)
            if moves_versions:  # A wrapper has a version of its own, which the launch never sees.
                _core.move_versions(tuple([slots[slot] for slot in self.schema.outputs(slots)]))
            return result

        _library.impl(operator, kernel, key, with_keyset=True)

    def _run(self, slots: Arguments) -> None:
        self._native(**self.schema.unpack(slots))

    def _run_on_copies(self, slots: Arguments) -> list[Any]:
        copies = {slot: slots[slot].clone() for slot in self.schema.outputs(slots)}
        out = self._native(**self.schema.unpack(slots | copies))
        is_new = out is not None and "out" not in copies
        return [*copies.values(), out] if is_new else list(copies.values())

    def _check_devices(self, slots: Arguments) -> None:
        """Otherwise one meta tensor would silently cancel the writes to real ones."""
        (first_slot, first), *others = self.schema.tensors(slots)
        for slot, tensor in others:
            if tensor.device != first.device:
                raise InvalidArgument(
                    f"{argument_of(slot)} is on {tensor.device}, "
                    f"but {argument_of(first_slot)} is on {first.device}"
                )

    def _allocate(self, slots: Arguments) -> list[Any]:
        self._check_devices(slots)
        copies = [torch.empty_like(slots[slot]) for slot in self.schema.outputs(slots)]
        return copies + new_out(self.schema, slots)

    def _launch_on(self, slots: Arguments, stand_ins: Arguments) -> None:
        self.launch(*(slots | stand_ins).values())
        for slot in self.schema.outputs(slots):
            if stand_ins.get(slot, slots[slot]) is not slots[slot]:
                slots[slot].copy_(stand_ins[slot])

    def _launch_negated(self, slots: Arguments) -> None:
        """torch's own fallback expects an operator to return what it writes."""
        resolved = torch.utils._pytree.tree_map_only(torch.Tensor, torch.resolve_neg, slots)
        self._launch_on(slots, resolved)

    def _decompose(self, slots: Arguments) -> None:
        refusals.require_servable(self.schema, slots)
        outputs = self.schema.outputs(slots)
        if _is_functionalized_by_functorch([each for _, each in self.schema.tensors(slots)]):
            for slot, new in zip(outputs, self.functional(*slots.values()), strict=True):
                if _is_native_functional(new) and not _is_native_functional(slots[slot]):
                    raise Unsupported(
                        f"{argument_of(slot)} is written, so functionalize needs it as an input"
                    )
                slots[slot].copy_(new)
        else:
            misplaced = [slot for slot in outputs if would_be_misplaced(slots[slot])]
            self._launch_on(slots, {slot: _copy(slots[slot]) for slot in misplaced})

    def _map_functional(self, info: Any, axes: Any, *values: Any) -> tuple[list[Any], list[int]]:
        if self.schema.writes_plan:
            refusals.require_an_output_each(self.schema, self.name_slots(values), [], "vmap")
        if info.batch_size == 0:
            sample = _pick(values, axes, lambda tensor, axis: tensor.new_empty(
                tensor.shape[:axis] + tensor.shape[axis + 1 :]))  # fmt: skip
            results = [each[None][:0] for each in self._allocate(self.name_slots(sample))]
        else:
            samples = [self.functional(*_sample(values, axes, at)) for at in range(info.batch_size)]
            results = [torch.stack(each) for each in zip(*samples, strict=True)]
        return results, [0] * len(results)

    def _map_launch(self, info: Any, axes: Any, *values: Any) -> tuple[None, None]:
        slots, axis_of = self.name_slots(values), self.name_slots(axes)
        is_mapped = [axis_of[slot] is not None for slot in self.schema.outputs(slots)]
        refusals.require_an_output_each(self.schema, slots, is_mapped, "vmap")
        for index in range(info.batch_size):
            self.in_place(*_sample(values, axes, index))
        return None, None


def _pick(values: Any, axes: Any, pick: Callable[[torch.Tensor, int], torch.Tensor]) -> Any:
    """Replaces each tensor that vmap maps."""
    if isinstance(values, list | tuple):
        return [_pick(value, axis, pick) for value, axis in zip(values, axes, strict=True)]
    return values if axes is None else pick(values, axes)


def _sample(values: Any, axes: Any, index: int) -> Any:
    return _pick(values, axes, lambda tensor, axis: tensor.select(axis, index))


def _is_native_functional(tensor: torch.Tensor) -> bool:
    return bool(torch._is_functional_tensor(tensor)) and not isinstance(tensor, FunctionalTensor)


def _is_functionalized_by_functorch(tensors: list[torch.Tensor]) -> bool:
    """Unlike the compiler's functionalization, this one cannot rewrite a custom operator."""
    transforms = _C._functorch.get_interpreter_stack() or ()
    kind = _C._functorch.TransformType.Functionalize
    return any(each.key() == kind for each in transforms) or any(
        map(_is_native_functional, tensors)
    )
