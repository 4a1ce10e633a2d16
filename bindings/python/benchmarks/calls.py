"""The host's time for a warm call, and the GPU's time for the drop-ins, beside PyTorch's."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as torch_sdpa

import nereid
from nereid.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

Call = Callable[[], object]
Qkv = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
Q_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def heads(batch: int, queries: int, keys: int) -> Qkv:
    k, v = (normal(batch, keys, KV_HEADS, HEAD_DIM) for _ in range(2))
    return normal(batch, queries, Q_HEADS, HEAD_DIM), k, v


def heads_first(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Qkv:
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


def integers(*values: int) -> torch.Tensor:
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def host_microseconds(calls: dict[str, Call], burst: int = 250) -> dict[str, list[float]]:
    """Bursts alternate, so that the host's moods hit all alike, and none fills the GPU's queue."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(31):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(burst):
                call()
            times[name].append((time.perf_counter() - start) / burst * 1e6)
    return times


def gpu_microseconds(call: Call, calls: int = 4) -> float:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    time.sleep(0.15)
    replays = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        replays.append(start.elapsed_time(end) / calls * 1e3)
    return float(statistics.median(replays))


def small_calls() -> dict[str, Call]:
    """None unpacks its arguments with a star, which would add to the time of its row alone."""
    q, k, v = heads(1, 16, 16)
    out, one = torch.empty_like(q), q[:, :1]
    query, key, value = heads_first(q, k, v)
    positions, offsets, lengths = (
        torch.arange(16, device="cuda")[None],
        integers(0, 16),
        integers(8),
    )
    rotary = nereid.Rotary(positions)
    shape = nereid.PagedShape(dtype=q.dtype, q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=HEAD_DIM)
    plan, pages, table, packed_one = (
        nereid.PagedPlan(shape),
        (key, value),
        integers(0)[None],
        one[0],
    )
    qk = normal(1, 16, 3, Q_HEADS, HEAD_DIM)[:, :, :2]
    packed_q, packed_k, packed_v = q[0], k[0], v[0]
    _, new_k, new_v = heads(1, 1, 1)
    packed_new_k, packed_new_v, from_lengths = new_k[0], new_v[0], nereid.Rotary()
    angles = normal(16, HEAD_DIM // 2)
    sdpa = nereid.scaled_dot_product_attention
    return {
        "rope": lambda: nereid.rope(q, k, rotary),
        "triton_rotate_half_": lambda: nereid.triton_rotate_half_(qk, positions),
        "flash_attention, with out": lambda: nereid.flash_attention(q, k, v, out=out, causal=True),
        "flash_attention": lambda: nereid.flash_attention(q, k, v, causal=True),
        "paged_attention": lambda: nereid.paged_attention(plan, packed_one, pages, table, lengths),
        "attention_step": lambda: nereid.attention_step(
            plan, packed_one, packed_new_k, packed_new_v, pages, table, lengths, rotary=from_lengths
        ),
        "flash_attn_func": lambda: flash_attn_func(q, k, v, causal=True),
        "flash_attn_varlen_func": lambda: flash_attn_varlen_func(
            packed_q, packed_k, packed_v, offsets, offsets, 16, 16, causal=True
        ),
        "scaled_dot_product_attention": lambda: sdpa(
            query, key, value, is_causal=True, enable_gqa=True
        ),
        "flash_attn_with_kvcache": lambda: flash_attn_with_kvcache(
            one, k, v, cache_seqlens=lengths
        ),
        "  appending": lambda: flash_attn_with_kvcache(
            one, k, v, new_k, new_v, None, None, lengths
        ),
        "  also rotating": lambda: flash_attn_with_kvcache(
            one, k, v, new_k, new_v, angles, angles, lengths
        ),
        "torch.empty_like": lambda: torch.empty_like(q),
        "torch.add": lambda: torch.add(q, q),
        "torch's SDPA": lambda: torch_sdpa(query, key, value, is_causal=True, enable_gqa=True),
    }


def large_calls() -> dict[str, Call]:
    q, k, v = heads(4, 4096, 4096)
    by_head = heads_first(q, k, v)
    seen = torch.ones(4096, 4096, device="cuda", dtype=torch.bool).tril()
    bias = normal(4096, 4096).masked_fill(~seen, -torch.inf)
    calls: dict[str, Call] = {}
    for name, sdpa in (("nereid", nereid.scaled_dot_product_attention), ("torch", torch_sdpa)):
        attend = partial(sdpa, *by_head, enable_gqa=True)
        calls[f"{name} SDPA 4x4k, causal"] = partial(attend, is_causal=True)
        calls[f"{name} SDPA 4x4k, boolean mask"] = partial(attend, attn_mask=seen)
        calls[f"{name} SDPA 4x4k, bias"] = partial(attend, attn_mask=bias)

    return calls | decode_calls(1, 1024) | decode_calls(64, 4096)


def decode_calls(batch: int, keys: int) -> dict[str, Call]:
    lengths = integers(*[keys - 1] * batch)
    decode = partial(flash_attn_with_kvcache, *heads(batch, 1, keys), cache_seqlens=lengths)
    new, table, size = heads(batch, 1, 1)[1:], normal(keys, HEAD_DIM // 2), f"{batch}x{keys}"
    return {
        f"flash_attn_with_kvcache {size}": decode,
        f"  {size}, appending": partial(decode, *new),
        f"  {size}, also rotating": partial(decode, *new, table, table),
        f"  {size}, left padding": partial(decode, cache_leftpad=torch.ones_like(lengths)),
    }


def main() -> None:
    print(f"{nereid.device().name}, torch {torch.__version__}")
    print(f"\n{'Host, microseconds':40}  median   least")
    for name, times in host_microseconds(small_calls()).items():
        print(f"{name:40}{statistics.median(times):8.1f}{min(times):8.1f}", flush=True)
    print("\nGPU, microseconds")
    for name, call in large_calls().items():
        print(f"{name:40}{gpu_microseconds(call):8.1f}", flush=True)


if __name__ == "__main__":
    main()
