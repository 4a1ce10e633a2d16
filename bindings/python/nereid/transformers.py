"""Puts Nereid's rotary embedding and attention into a model of Hugging Face's transformers."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, prepare_padding_mask, sdpa_mask
from transformers.utils import is_tracing

import nereid
from nereid._errors import Unsupported, no_dropout

__all__ = ["MODEL_TYPES", "patch", "unpatch"]

# Each turns half-split pairs by tables that repeat their columns, and is held against its own
# attention in the tests.
MODEL_TYPES = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "granite",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
)

_NAME = "nereid"
_ROTARY = "apply_rotary_pos_emb"
_WIDEST_HEADS = {torch.float16: 512, torch.bfloat16: 512, torch.float32: 256}
_KEY_RANGES = nereid.ScoreFunction(
    range="return {ranges(batch, 0, query, 0), ranges(batch, 0, query, 1)};",
    tensors={"ranges": ("i32", 4)},
)

Model = TypeVar("Model", bound=torch.nn.Module)


def patch(model: Model) -> Model:
    """Changes the model in place, and returns it. Its modules and its state dict stay as they are.

    Raises `nereid.Unsupported`, having changed nothing, for a model that Nereid cannot serve.
    """
    target: Any = model
    for layer in _checked_layers(target):
        _set_forward(layer, _with_rotary(type(layer).forward))
    if target.config._attn_implementation != _NAME:
        target._attention_before_nereid = target.config._attn_implementation
        # `set_attn_implementation` only warns, and does nothing, if it cannot read a class's file.
        target.config._attn_implementation = _NAME
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`."""
    target: Any = model
    for layer in _attention_layers(model):
        if _forward_of(layer) is _with_rotary(type(layer).forward):
            _set_forward(layer, type(layer).forward)
    if target.config._attn_implementation == _NAME:
        target.config._attn_implementation = getattr(target, "_attention_before_nereid", "sdpa")
    return model


def _attention_layers(model: torch.nn.Module) -> list[Any]:
    def names(module: torch.nn.Module) -> tuple[str, ...]:
        code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
        return code.co_names if code else ()

    needed = {_ROTARY, "ALL_ATTENTION_FUNCTIONS"}
    return [module for module in model.modules() if needed.issubset(names(module))]


def _checked_layers(model: Any) -> list[Any]:
    def require(holds: bool, reason: str) -> None:
        if not holds:
            raise Unsupported(f"cannot patch this {type(model).__name__}: {reason}")

    model_type = getattr(getattr(model, "config", None), "model_type", None)
    require(model_type in MODEL_TYPES, f"its type {model_type!r} is not one of {MODEL_TYPES}")
    layers = _attention_layers(model)
    require(
        len(layers) >= model.config.num_hidden_layers
        and all(type(layer).forward.__module__.startswith("transformers.") for layer in layers),
        "its attention layers are not those of transformers",
    )
    require(not model.config.output_attentions, "its config asks for the attention weights")
    widest = _WIDEST_HEADS.get(model.dtype)
    require(widest is not None, f"it is {model.dtype}, not float16, bfloat16 or float32")
    for layer in layers:
        require(
            layer.head_dim % 8 == 0 and layer.head_dim <= widest,
            f"its head dim is {layer.head_dim}, not a multiple of 8 up to {widest}",
        )
        require(
            _forward_of(layer) in (type(layer).forward, _with_rotary(type(layer).forward)),
            "something else has replaced the forward of its attention",
        )
    return layers


def _forward_of(layer: Any) -> object:
    """Accelerate's hooks, which a device map brings, wrap a forward and keep it by another name."""
    return getattr(getattr(layer, "_old_forward", layer.forward), "__func__", None)


def _set_forward(layer: Any, function: Callable[..., Any]) -> None:
    if hasattr(layer, "_old_forward"):
        layer._old_forward = types.MethodType(function, layer)
    elif function is type(layer).forward:
        del layer.forward
    else:
        layer.forward = types.MethodType(function, layer)


@functools.cache
def _with_rotary(forward: Any) -> Callable[..., Any]:
    """A layer's own forward, in which the name of the rotary function means ours.

    So projections, norms and caches stay the model's business, and other models are untouched.
    """
    scope, cells = forward.__globals__, forward.__closure__ or ()
    if inner := getattr(forward, "__wrapped__", None):  # A decorator holds it in a cell.
        ours = types.CellType(_with_rotary(inner))
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    else:
        scope = {**scope, _ROTARY: _rotate}
        del scope["__name__"]  # Or torch.compile would look names up in the module itself.
    changed = types.FunctionType(forward.__code__, scope, "forward", forward.__defaults__, cells)
    changed.__kwdefaults__ = forward.__kwdefaults__
    return changed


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


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    if dropout:
        raise no_dropout(dropout)
    if others.get("output_attentions"):
        raise Unsupported("Nereid never forms the attention weights, so it cannot output them")
    if module.config.model_type not in MODEL_TYPES:
        raise Unsupported(f"Nereid does not serve models of type {module.config.model_type!r}")
    if not query.dtype == key.dtype == value.dtype:  # As under autocast.
        dtype = min(query.dtype, key.dtype, value.dtype, key=lambda each: each.itemsize)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)

    cap = softcap or 0.0
    causal = False
    if attention_mask is None:
        scoring = nereid.Scoring(cap)
        causal = module.is_causal if is_causal is None else is_causal
    elif attention_mask.dtype == torch.int32 and attention_mask.shape[-1] == 2:
        scoring = nereid.Scoring(cap, function=_KEY_RANGES, function_tensors=(attention_mask,))
    elif attention_mask.dtype == torch.bool:
        scoring = nereid.Scoring(cap, mask=attention_mask)
    else:
        scoring = nereid.Scoring(cap, bias=attention_mask)
    out = nereid.flash_attention(
        query, key, value, causal=causal, scale=scaling, scoring=scoring, heads_first=True
    )
    return out.transpose(1, 2), None


def _make_mask(**request: Any) -> torch.Tensor | None:
    """The cheapest form that says which keys each query sees.

    That is None for plain causal attention, or else each query's range of keys, as int32
    [batch, 1, queries, 2], whose tiles the kernel can skip. Only a mask with holes is boolean.
    With four axes, transformers hands either on as it is.
    """
    queries, keys = request["q_length"], request["kv_length"]
    first_key = request.get("kv_offset", 0)
    first_query = request.get("q_offset", 0) - first_key  # A tensor, with a static cache.
    window = request.get("local_size")
    # transformers allows the skip only for a mask that is causal, sliding and padded at most.
    is_plain = request["mask_function"] is causal_mask_function or request["allow_is_causal_skip"]
    padding = prepare_padding_mask(request.get("attention_mask"), keys, first_key)

    if not is_plain or (padding is not None and is_tracing(padding)):
        return _boolean_mask(request)
    if padding is not None:
        padding = padding[:, first_key : first_key + keys]
        if padding.all():
            padding = None
    is_newest = isinstance(first_query, int) and first_query + queries == keys
    if padding is None and is_newest and (window is None or keys <= window):
        return None

    end = torch.arange(1, queries + 1, device=request["device"]) + first_query
    begin = end - (window or keys + queries)
    if padding is not None:
        has_begun = padding.cumsum(1) > 0
        if (padding[:, 1:] & ~padding[:, :-1] & has_begun[:, :-1]).any():
            return _boolean_mask(request)
        first = (~has_begun).sum(1, keepdim=True)
        begin = torch.maximum(begin, first)
        end = torch.minimum(end, first + padding.sum(1, keepdim=True))
    ranges = torch.stack([begin, end], -1).int()
    return ranges.view(-1, 1, queries, 2).expand(request["batch_size"], -1, -1, -1)


def _boolean_mask(request: dict[str, Any]) -> torch.Tensor:
    never = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    mask: torch.Tensor = sdpa_mask(**{**request, **never})
    return mask


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _make_mask)
