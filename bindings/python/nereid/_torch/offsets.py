"""Finds the written tensors that torch 2.11's compiler would look for at a wrong storage offset.

To functionalize a write, it may clone the tensor's base, and then rebuilds the view. Both go wrong
unless the base begins its storage. Such a tensor is written by way of a copy.
"""

import sys

import torch
from torch._subclasses.functional_tensor import FunctionalTensor


def would_be_misplaced(tensor: torch.Tensor) -> bool:
    if not isinstance(tensor, FunctionalTensor):
        return False
    base = getattr(tensor, "_inference_mode_base", None) if tensor._base is None else tensor._base
    if base is None:
        base = tensor
    is_symbolic = not isinstance(tensor.storage_offset(), int)
    return is_symbolic or _has_offset(base) or _may_gain_an_offset(base)


def _has_offset(tensor: torch.Tensor) -> bool:
    offset = tensor.storage_offset()
    return not isinstance(offset, int) or offset != 0


def _may_gain_an_offset(base: torch.Tensor) -> bool:
    """Inductor replaces a `clone` or its like by its source, but keeps the clone's offset of 0."""
    inductor = sys.modules.get("torch._inductor.fx_passes.post_grad")
    if inductor is None or not isinstance(base, FunctionalTensor):
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
    from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

    mode = get_proxy_mode()
    traced = mode and get_proxy_slot(base.from_functional(), mode.tracer, None)
    nodes = [traced.proxy.node] if traced else []
    while nodes:
        node = nodes.pop()
        if not isinstance(value := node.meta.get("val"), torch.Tensor):
            continue
        if _has_offset(value):
            return True
        if getattr(node.target, "is_view", False):
            nodes += node.all_input_nodes[:1]
        elif node.target in inductor.noop_registry:
            nodes += [
                source
                for source in node.all_input_nodes
                if isinstance(given := source.meta.get("val"), torch.Tensor)
                and statically_known_true(sym_eq(given.shape, value.shape))
                and statically_known_true(sym_eq(given.stride(), value.stride()))
            ]
    return False
