"""The calls of `_core`, by way of torch's operators. Dynamo traces this file."""

from collections.abc import Callable
from typing import Any

import torch

from nereid._errors import Error, Unsupported
from nereid._import_hooks import when_imported
from nereid._torch import flops, refusals, schemas
from nereid._torch.operators import Operators, new_out
from nereid._torch.schemas import Arguments, Schema

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _define(schema: Schema, count_flops: flops.Formula | None = None) -> Callable[..., Any]:
    operators = Operators(schema)
    functional, in_place, names = operators.functional, operators.in_place, tuple(schema.parameters)
    if count_flops is not None:
        when_imported("torch.utils.flop_counter", lambda: flops.register(operators, count_flops))

    def dispatch(slots: Arguments) -> Any:
        outputs = schema.outputs(slots)
        if schema.makes_out and not outputs:
            return functional(*slots.values())[0]
        for out in new_out(schema, slots, slots[outputs[0]] if outputs else None):
            slots["out"] = out
        in_place(*slots.values())
        return slots.get("out")

    def call(*positional: Any, **keywords: Any) -> Any:
        is_traced = torch.compiler.is_dynamo_compiling()
        is_exported = torch.compiler._is_exporting_flag  # Dynamo takes `is_exporting()` for true.
        arguments = dict(zip(names[: len(positional)], positional, strict=True)) | keywords
        if is_exported and arguments.get("stream"):
            raise Unsupported("a stream's address cannot be exported; leave `stream` out")
        slots = schema.pack(arguments, is_guarded=is_traced and not is_exported)
        for slot, tensor in schema.tensors(slots):
            refusals.require_strided(**{schemas.argument_of(slot): tensor})
        refusals.require_no_captured_output(schema, slots)
        return dispatch(slots) if is_traced else _dispatch_eagerly(schema, slots, dispatch)

    return call


def _dispatch_eagerly(schema: Schema, slots: Arguments, dispatch: Callable[..., Any]) -> Any:
    refusals.require_servable(schema, slots)
    try:
        return dispatch(slots)
    except (TypeError, NotImplementedError) as error:
        # These are how a subclass says that it does not know an operator.
        for slot, tensor in schema.tensors(slots):
            if not isinstance(error, Error) and type(tensor) not in _PLAIN_TYPES:
                raise Unsupported(
                    f"{schemas.argument_of(slot)} is a {type(tensor).__name__}, "
                    f"which cannot run nereid::{schema.name}"
                ) from error
        raise


rope = _define(schemas.ROPE)
stacked_rope = _define(schemas.STACKED_ROPE)
flash_attention = _define(schemas.FLASH_ATTENTION, flops.of_flash_attention)
merge = _define(schemas.MERGE)
append = _define(schemas.APPEND)
paged_attention = _define(schemas.PAGED_ATTENTION, flops.of_paged_attention)
attention_step = _define(schemas.ATTENTION_STEP, flops.of_paged_attention)
find_shared_prefixes = _define(schemas.FIND_SHARED_PREFIXES)
kv_cache_attention = _define(schemas.KV_CACHE_ATTENTION, flops.of_kv_cache_attention)
quantized_linear = _define(schemas.QUANTIZED_LINEAR)
dequantize_weights = _define(schemas.DEQUANTIZE_WEIGHTS)


def usual_sdpa(query: Any, key: Any, value: Any, **_: Any) -> None:
    """A shortcut that saves only the host's time, so it is never taken here."""
    refusals.require_strided(query=query, key=key, value=value)


def flash_attention_unless_odd(q: Any, k: Any, v: Any, **options: Any) -> Any:
    refusals.require_strided(q=q, k=k, v=v)
    return None if q.shape[-1] % 8 else flash_attention(q, k, v, **options)
