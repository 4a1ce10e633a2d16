"""Fuses a layer's q, k and v projections, and leaves its forward as it is."""

from typing import Any, TypeVar

import torch

from nereid.gptq._quant_linear import QuantLinear

Model = TypeVar("Model", bound=torch.nn.Module)

_PROJECTIONS = ("q_proj", "k_proj", "v_proj")
_WAITING = "_nereid_projections"


def make_quant_attn(model: Model) -> Model:
    """Puts in Nereid's rotary and attention, and fuses q, k and v where their `g_idx` agree.

    Changes a transformers model in place, and returns it.
    """
    from nereid.transformers import patch  # QuantLinear alone needs no transformers.

    patch(model)
    for module in list(model.modules()):
        parts: list[Any] = [getattr(module, name, None) for name in _PROJECTIONS]
        fused = _fuse(parts) if all(type(part) is QuantLinear for part in parts) else None
        if fused is None:
            continue
        module.add_module("qkv_proj", fused)
        widths = [part.outfeatures for part in parts]
        for index, name in enumerate(_PROJECTIONS):
            module.add_module(name, FusedPart(fused, widths, index))
    return model


def _fuse(parts: list[QuantLinear]) -> QuantLinear | None:
    if len({(each.bits, each.groupsize, each.infeatures, each.v2) for each in parts}) != 1:
        return None
    first = parts[0]
    tensors = [each.gptq_tensors() for each in parts]
    g_idx = tensors[0].g_idx
    if not all(each.g_idx.device == g_idx.device and each.g_idx.equal(g_idx) for each in tensors):
        return None
    state = {
        name: torch.cat([getattr(each, name) for each in tensors], 1)
        for name in ("qweight", "qzeros", "scales")
    }
    if any(each.bias is not None for each in parts):
        zeros = state["scales"].new_zeros
        biases = [zeros(each.outfeatures) if each.bias is None else each.bias for each in parts]
        state["bias"] = torch.cat(biases)
    outputs = sum(each.outfeatures for each in parts)
    with torch.device("meta"):
        fused = QuantLinear(
            first.bits, first.groupsize, first.infeatures, outputs, "bias" in state, v2=first.v2
        )
    fused.load_state_dict({**state, "g_idx": g_idx}, assign=True)
    fused.repack()
    return fused.train(first.training)


class FusedPart(torch.nn.Module):
    """Stands for q, k or v. The first to be called computes all, and leaves the later ones' results
    on its input. So the module has no state that threads or graphs could share."""

    def __init__(self, fused: QuantLinear, widths: list[int], index: int) -> None:
        super().__init__()
        self.fused = (fused,)  # It is the layer's child, and not this module's too.
        self.widths, self.index = widths, index

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        (fused,) = self.fused
        owner, index, parts = getattr(x, _WAITING, None) or (None, 0, [])
        if owner is not fused or index != self.index:
            parts = fused(x).split(self.widths, -1)[self.index :]
        setattr(x, _WAITING, (fused, self.index + 1, parts[1:]) if len(parts) > 1 else None)
        part: torch.Tensor = parts[0]
        return part
