"""Runs a model on a few tokens, with no attention, to learn whether a continuous batch suits it."""

import collections
from typing import Any

import torch
from torch import Tensor

from nereid._errors import Unsupported

ARGUMENT = "nereid_trial"  # A model hands it down to attention, as it does the scheduler's own.

_TOKENS = 8


class Trial:
    def __init__(self) -> None:
        self.calls_by_layer: collections.Counter[object] = collections.Counter()
        # Only the first layer's inputs are compared. Deeper, rounding could pass for a fault.
        self.first_inputs: tuple[Tensor, ...] = ()

    def attend(self, layer: torch.nn.Module, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.calls_by_layer[getattr(layer, "layer_idx", layer)] += 1
        self.first_inputs = self.first_inputs or (q.clone(), k.clone(), v.clone())
        return v.new_zeros(q.shape[0], q.shape[2], q.shape[1], v.shape[3])


def require_batchable(model: Any) -> None:
    """A step puts many sequences in one row, where only `position_ids` tell a token's place."""
    rising = torch.arange(_TOKENS, device=model.device)[None]
    vocabulary = model.config.get_text_config().vocab_size
    tokens = (vocabulary // 2 + rising) % vocabulary  # Far from special ones, such as padding.
    alone = _run(model, input_ids=tokens)
    if any(count > 1 for count in alone.calls_by_layer.values()):
        raise _refusal(model, "a layer attends more than once, but has one place in the cache")
    backwards = _run(model, input_ids=tokens.flip(1), position_ids=rising.flip(1))
    for wanted, moved in zip(alone.first_inputs, backwards.first_inputs, strict=True):
        error = torch.dist(wanted.float(), moved.flip(2).float())
        if error > max(torch.finfo(wanted.dtype).eps, 1e-4) * wanted.float().norm():
            raise _refusal(
                model,
                "it does not place a token by position_ids that count from 0, "
                "or it mixes tokens outside attention",
            )


def _run(model: Any, **inputs: Tensor) -> Trial:
    trial = Trial()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        model(**inputs, use_cache=False, **{ARGUMENT: trial})
    return trial


def _refusal(model: object, reason: str) -> Unsupported:
    name = type(model).__name__
    return Unsupported(f"this {name} would give wrong results in a continuous batch: {reason}")
