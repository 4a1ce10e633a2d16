"""Selects Nereid's attention in a model's configs, or refuses the model."""

import functools
import sys
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedConfig, PreTrainedModel

import nereid
from nereid.transformers import _forwards

NAME = "nereid"
PAGED_NAME = f"paged|{NAME}"

_INTERFACE = "ALL_ATTENTION_FUNCTIONS"
_MAX_HEAD_DIMS = {torch.float16: 512, torch.bfloat16: 512, torch.float32: 256}
_OWN_ATTENTION = "it has attention code of its own, or none, in place of the attention interface"
_WANTS_WEIGHTS = "its config asks for the attention weights"


@dataclass
class Selected:
    """Kept on a model. Unpickling it imports this package, which registers the name."""

    before: str | None = None


def is_selected(config: object) -> bool:
    return getattr(config, "_attn_implementation", None) in (NAME, PAGED_NAME)


def select(model: torch.nn.Module) -> None:
    _check_model(model)
    parts = _parts(model)
    before = {id(config): config._attn_implementation for _, config in parts}
    for module, config in parts:
        _remember(module, before[id(config)])
        # `set_attn_implementation` only warns if it cannot read a class's file.
        config._attn_implementation_internal = NAME


def deselect(model: torch.nn.Module) -> None:
    for module, config in _parts(model):
        before = vars(module).pop("_nereid", Selected()).before
        if is_selected(config):
            has_sdpa = getattr(module, "_supports_sdpa", False)
            config._attn_implementation_internal = before or ("sdpa" if has_sdpa else "eager")


def check_models_that_ask_by_name() -> None:
    """transformers accepts a registered name for any model, and has no hook to refuse one."""
    stock = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(stock)
    def checked(model: Any, requested_attention: str | None, *args: Any, **kwargs: Any) -> Any:
        if requested_attention in (NAME, PAGED_NAME):
            _check_class(model)
            _remember(model, model.config._attn_implementation)
        return stock(model, requested_attention, *args, **kwargs)

    PreTrainedModel.get_correct_attn_implementation = checked


def _remember(module: torch.nn.Module, before: str | None) -> None:
    selected = vars(module).setdefault("_nereid", Selected())
    if before not in (NAME, PAGED_NAME):
        selected.before = before


def _parts(model: torch.nn.Module) -> list[tuple[torch.nn.Module, Any]]:
    """The modules that have a config, outermost first. A model's towers each have their own."""
    configs = [(module, vars(module).get("config")) for module in model.modules()]
    return [(module, config) for module, config in configs if isinstance(config, PreTrainedConfig)]


def _check_model(model: torch.nn.Module) -> None:
    layers = [module for module in model.modules() if _uses_interface(type(module))]
    if not layers:
        raise _refusal(model, _OWN_ATTENTION)
    if any(config.output_attentions for _, config in _parts(model)):
        raise _refusal(model, _WANTS_WEIGHTS)
    dtype = getattr(model, "dtype", torch.float16)
    if dtype not in _MAX_HEAD_DIMS:
        raise _refusal(model, f"it is {dtype}, not float16, bfloat16 or float32")
    for layer in layers:
        dim, limit = getattr(layer, "head_dim", 0), _MAX_HEAD_DIMS[dtype]
        if dim > limit:
            raise _refusal(model, f"its head dim is {dim}, and at most {limit} is served")
        if not _forwards.runs_its_own_forward(layer):
            raise _refusal(model, "something else has replaced the forward of its attention")


def _uses_interface(kind: type[torch.nn.Module]) -> bool:
    forwards = [vars(base)["forward"] for base in kind.__mro__ if "forward" in vars(base)]
    return any(_INTERFACE in _forwards.global_names(forward) for forward in forwards)


def _check_class(model: Any) -> None:
    """Runs before the model has layers, so it goes by the files that define its class."""
    if model.config.output_attentions:
        raise _refusal(model, _WANTS_WEIGHTS)
    names = {
        name: value
        for base in type(model).__mro__
        if issubclass(base, PreTrainedModel) and base is not PreTrainedModel
        for name, value in getattr(sys.modules.get(base.__module__), "__dict__", {}).items()
    }
    attention_classes = [
        value
        for name, value in names.items()
        if "Attention" in name and isinstance(value, type) and issubclass(value, torch.nn.Module)
    ]
    # Such a table has a class for each of transformers' own names, and none for ours.
    has_table = any(name.endswith("ATTENTION_CLASSES") for name in names)
    if has_table or (attention_classes and not any(map(_uses_interface, attention_classes))):
        raise _refusal(model, _OWN_ATTENTION)


def _refusal(model: object, reason: str) -> nereid.Unsupported:
    return nereid.Unsupported(f"Nereid cannot serve this {type(model).__name__}: {reason}")
