"""Nereid in Hugging Face's transformers. The import registers `attn_implementation="nereid"`."""

from typing import TypeVar

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from nereid.transformers import _attention, _masks, _rotary, _scheduler, _selection

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=torch.nn.Module)


def patch(model: Model) -> Model:
    """Changes the model in place, and returns it. Its modules and its state dict stay as they are.

    Raises `nereid.Unsupported`, having changed nothing, for a model that Nereid cannot serve.
    """
    _selection.select(model)
    _rotary.install(model)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, or `attn_implementation="nereid"`."""
    _rotary.remove(model)
    _selection.deselect(model)
    return model


AttentionInterface.register(_selection.NAME, _attention.attend)
AttentionInterface.register(_selection.PAGED_NAME, _attention.attend)
AttentionMaskInterface.register(_selection.NAME, _masks.make_mask)
_selection.check_models_that_ask_by_name()
_scheduler.install()
