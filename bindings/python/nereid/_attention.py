"""Attention over contiguous keys and values, and merging its parts."""

from collections.abc import Sequence

from nereid._dispatch import operations
from nereid._errors import InvalidArgument
from nereid._interop import AnyTensor, Tensor
from nereid._runtime import Runtime
from nereid._scoring import Scales, Scoring


def flash_attention(
    q: AnyTensor,
    k: Tensor,
    v: Tensor,
    *,
    out: AnyTensor | None = None,
    lse: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    scoring: Scoring | None = None,
    scales: Scales | None = None,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    heads_first: bool = False,
    batch_invariant: bool = False,
    config: dict[str, int] | None = None,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """softmax(scale * q k^T) v, on [batch, tokens, heads, dim], or packed [tokens, heads, dim].

    `lse`, if given, receives the log-sum-exp: float32 [batch, heads, queries], or packed
    [queries, heads]. With `batch_invariant`, a sequence's output has the same bits whatever else
    is in the batch.
    """
    result: AnyTensor = operations().flash_attention(
        q,
        k,
        v,
        runtime=runtime,
        stream=stream,
        heads_first=heads_first,
        out=out,
        lse=lse,
        causal=causal,
        scale=scale,
        scoring=scoring,
        scales=scales,
        query_offsets=query_offsets,
        key_offsets=key_offsets,
        config=config,
        batch_invariant=batch_invariant,
    )
    return result


def merge(
    parts: Sequence[tuple[AnyTensor, Tensor]],
    *,
    out: AnyTensor | None = None,
    lse: Tensor | None = None,
    config: dict[str, int] | None = None,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """Attention over all keys, from the `(out, lse)` of up to 16 disjoint sets of them.

    `out` and `lse` may be those of a part.
    """
    if not parts:
        raise InvalidArgument("there must be a part to merge")
    outs = [part_out for part_out, _ in parts]
    lses = [part_lse for _, part_lse in parts]
    result: AnyTensor = operations().merge(
        outs, lses, runtime=runtime, stream=stream, out=out, lse=lse, config=config
    )
    return result
