"""Every feature: the GPU's time on a small call and a large one, and the host's on the small."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from calls import (
    HEAD_DIM,
    KV_HEADS,
    Q_HEADS,
    Call,
    gpu_microseconds,
    heads,
    host_microseconds,
    normal,
)

import nereid
from nereid import Rotary, Scales, Scoring

Options = dict[str, Any]
PAGE = 16
BYTES = {"e4m3": torch.float8_e4m3fn, "int8": torch.int8}
DOCUMENTS = nereid.ScoreFunction(range="return {position / 1024 * 1024, position + 1};")
DECAY = nereid.ScoreFunction(score="return score + 0.01f * (key - position);")


def count(end: int) -> torch.Tensor:
    return torch.arange(end, device="cuda", dtype=torch.int32)


def scorings(queries: int, keys: int) -> dict[str, Options]:
    per_head = torch.rand(Q_HEADS, device="cuda")
    features = {
        "plain": Scoring(),
        "window of 1,024": Scoring(window=(1023, 0)),
        "sinks": Scoring(sinks=per_head),
        "soft cap": Scoring(soft_cap=50),
        "ALiBi": Scoring(alibi_slopes=per_head),
        "boolean mask": Scoring(mask=normal(1, 1, queries, keys) > -1),
        "bias": Scoring(bias=normal(1, 1, queries, keys)),
        "own range": Scoring(function=DOCUMENTS),
        "own score": Scoring(function=DECAY),
    }
    return {name: {"scoring": scoring} for name, scoring in features.items()}


def flash(batch: int, length: int) -> dict[str, Call]:
    q, k, v = heads(batch, length, length)
    attend = partial(nereid.flash_attention, q, k, v, out=torch.empty_like(q), causal=True)
    return {name: partial(attend, **more) for name, more in scorings(length, length).items()}


def pool(tokens: int, dtype: torch.dtype = torch.bfloat16) -> tuple[nereid.PagedPlan, Any]:
    shape = nereid.PagedShape(
        dtype=torch.bfloat16, kv_dtype=dtype, q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=HEAD_DIM
    )
    cache = tuple(normal(tokens // PAGE, KV_HEADS, PAGE, HEAD_DIM).to(dtype) for _ in range(2))
    return nereid.PagedPlan(shape), cache


def paged(batch: int, length: int) -> dict[str, Call]:
    q = normal(batch, Q_HEADS, HEAD_DIM)
    table = torch.randperm(batch * length // PAGE, device="cuda").int().view(batch, -1)
    lengths, out = count(batch).fill_(length), torch.empty_like(q)

    def decode(plan: nereid.PagedPlan, cache: Any, **more: Any) -> Call:
        return partial(nereid.paged_attention, plan, q, cache, table, lengths, out=out, **more)

    plain = pool(batch * length)
    options = scorings(1, length) | {"batch-invariant": {"batch_invariant": True}}
    return {name: decode(*plain, **more) for name, more in options.items()} | {
        f"{name} cache": decode(*pool(batch * length, dtype)) for name, dtype in BYTES.items()
    }


def rope(batch: int, length: int) -> dict[str, Call]:
    q, k, _ = heads(batch, length, length)
    at, table = count(length).repeat(batch, 1), normal(length, HEAD_DIM // 2)
    scaled = nereid.RopeFrequencies(HEAD_DIM, 5e5, nereid.Llama3Scaling())
    forms = {
        "plain": Rotary(at),
        "interleaved": Rotary(at, interleaved=True),
        "half of each head": Rotary(at, rotary_dim=HEAD_DIM // 2),
        "scaled": Rotary(at, frequencies=scaled),
        "tables": Rotary(at, cos=table, sin=table),
        "three axes": Rotary(at.expand(3, -1, -1), sections=(16, 24, 24)),
        "inverse": Rotary(at, inverse=True),
    }
    rotate = partial(nereid.rope, q, k)
    apart = partial(rotate, forms["plain"], q_out=torch.empty_like(q), k_out=torch.empty_like(k))
    return {name: partial(rotate, form) for name, form in forms.items()} | {"out of place": apart}


def append(batch: int, length: int) -> dict[str, Call]:
    q, k, v = (tensor.flatten(0, 1) for tensor in heads(batch, length, length))
    slots, scale = count(len(q)), torch.ones(KV_HEADS, device="cuda")

    def write(plan: nereid.PagedPlan, cache: Any, **more: Any) -> Call:
        return partial(nereid.append, plan, k, v, cache, slots, **more)

    room = max(len(q), PAGE)
    return {
        "plain": write(*pool(room)),
        "with rotary, of q too": write(*pool(room), rotary=Rotary(slots), q=q),
    } | {
        f"{name} cache": write(*pool(room, dtype), scales=Scales(k=scale, v=scale))
        for name, dtype in BYTES.items()
    }


def merge(batch: int, length: int) -> dict[str, Call]:
    shape = (batch * length, Q_HEADS)
    parts = [(normal(*shape, HEAD_DIM), normal(*shape).float()) for _ in range(8)]
    out = torch.empty_like(parts[0][0])
    return {f"{n} parts": partial(nereid.merge, parts[:n], out=out) for n in (2, 8)}


Size = tuple[int, int]
OPERATIONS: list[tuple[Callable[[int, int], dict[str, Call]], Size, Size]] = [
    (flash, (1, 200), (4, 4096)),
    (paged, (2, 1024), (64, 4096)),
    (rope, (4, 1), (4, 4096)),
    (append, (4, 1), (4, 4096)),
    (merge, (4, 1), (4, 4096)),
]


def main() -> None:
    print(f"{nereid.device().name}, microseconds")
    for operation, small, large in OPERATIONS:
        title = "{}, {} x {} and {} x {}".format(operation.__name__, *small, *large)
        print(f"\n{title:40}   small   large    host")
        small_calls, large_calls = operation(*small), operation(*large)
        for name, call in small_calls.items():
            on_gpu = gpu_microseconds(call, 64), gpu_microseconds(large_calls[name])
            on_host = statistics.median(host_microseconds({name: call}, 50)[name])
            print(f"{name:40}{on_gpu[0]:8.1f}{on_gpu[1]:8.0f}{on_host:8.1f}", flush=True)


if __name__ == "__main__":
    main()
