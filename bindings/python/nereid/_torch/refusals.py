"""What torch can ask of an operator, and Nereid's cannot do."""

import sys
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from nereid._errors import InvalidArgument, Unsupported, no_gradient
from nereid._torch.schemas import Arguments, Schema, argument_of


def require_strided(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise Unsupported(
                f"{name} is a {type(tensor).__name__}, but a call that goes through torch's "
                "dispatcher takes only torch's tensors"
            )
        if tensor.is_nested or tensor.layout != torch.strided:
            kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
            raise Unsupported(f"{name} is a {kind} tensor, but Nereid takes only strided ones")
        if tensor.is_quantized:
            raise Unsupported(f"{name} is a quantized tensor; give its integers, and `scales`")


def require_servable(schema: Schema, slots: Arguments) -> None:
    if torch._C._is_tracing():
        raise Unsupported("torch.jit.trace cannot record Nereid's calls; use torch.compile")
    tensors = schema.tensors(slots)
    distributed = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    for slot, tensor in tensors:
        name = argument_of(slot)
        if isinstance(tensor, distributed):
            raise Unsupported(f"{name} is a DTensor, which Nereid cannot shard; give to_local()")
        if slot in schema.written and tensor._is_zerotensor():
            raise InvalidArgument(f"{name} is written, but is a ZeroTensor, which is read-only")
        if _holds_several(tensor):
            is_same = [type(slots[each]) is type(tensor) for each in schema.outputs(slots)]
            require_an_output_each(schema, slots, is_same, f"{name}'s {type(tensor).__name__}")


def require_no_captured_output(schema: Schema, slots: Arguments) -> None:
    """A derivative transform cannot see a write to a tensor that its function only captures, and
    would use the new values for the old. torch checks this only for its own in-place operators."""
    if schema.writes_plan or not _may_be_differentiating():
        return
    for slot in schema.outputs(slots):
        try:
            slots[slot].detach()[None][:0].zero_()  # It writes nothing, but torch checks it.
        except RuntimeError as error:
            raise Unsupported(
                f"{argument_of(slot)} is written, so the derivative transform needs it as an input"
            ) from error


def _may_be_differentiating() -> bool:
    if torch.compiler.is_dynamo_compiling():  # It cannot trace the list of transforms.
        return torch._C._are_functorch_transforms_active()
    kinds = torch._C._functorch.TransformType
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    return any(each.key() in (kinds.Grad, kinds.Jvp) for each in transforms)


def _holds_several(tensor: Any) -> bool:
    return is_traceable_wrapper_subclass(tensor) and len(tensor.__tensor_flatten__()[0]) > 1


def require_an_output_each(schema: Schema, slots: Arguments, has: list[bool], cause: str) -> None:
    """For whatever repeats a call: each repeat must have its own part of every output."""
    if schema.writes_plan:
        raise Unsupported(f"{cause} would repeat {schema.name}, but a plan holds one result")
    for slot, has_its_own in zip(schema.outputs(slots), has, strict=True):
        if not has_its_own:
            raise Unsupported(
                f"{cause} repeats the call, so it must also cover {argument_of(slot)}, "
                "which is written"
            )


def require_no_derivative(schema: Schema, slots: Arguments) -> None:
    wants_gradients = torch.is_grad_enabled()
    wants_tangents = forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
    if not (wants_gradients or wants_tangents):
        return
    for slot, tensor in schema.tensors(slots):
        if wants_gradients and tensor.requires_grad:
            raise no_gradient(argument_of(slot))
        if wants_tangents and forward_ad.unpack_dual(tensor).tangent is not None:
            raise Unsupported(
                f"{argument_of(slot)} has a tangent, but Nereid has no forward-mode derivative"
            )


def refuse_pool_in_trace() -> None:
    keys = torch._C._TorchDispatchModeKey
    if (
        torch._C._is_tracing()
        or torch._ops._len_torch_dispatch_stack_pre_dispatch()
        or any(torch._C._get_dispatch_mode(key) is not None for key in (keys.PROXY, keys.FAKE))
    ):
        raise Unsupported("a graph cannot record a page pool's step; take it outside the trace")
