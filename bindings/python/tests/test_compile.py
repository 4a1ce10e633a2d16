"""Whole graphs under torch.compile give what eager calls give, and write what they write."""

import subprocess
import sys

import pytest
import torch
from torch._inductor.utils import run_and_get_code

import nereid
from nereid.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, SIZES, heads, integers, needs_gpu, normal


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_compiles(function, *inputs, **options):
    """Gives the results of the last inputs."""
    compiled = torch.compile(function, fullgraph=True, **options)
    for tensors in inputs:
        copies = [each.clone() for each in tensors]
        results = compiled(*tensors)
        torch.testing.assert_close(results, function(*copies), rtol=0, atol=0)
        torch.testing.assert_close(list(tensors), copies, rtol=0, atol=0)
    return results


def layer(qkv, positions):
    nereid.triton_rotate_half_(qkv[:, :, :2], positions, {"num_warps": 2})
    q, k, v = qkv[:, :, 0], qkv[:, :, 1, :KV_HEADS], qkv[:, :, 2, :KV_HEADS]
    by_head = [each.transpose(1, 2) for each in (q[:, 1:], k, v)]
    return (
        flash_attn_func(q, k, v, causal=True, window_size=(3, 0), return_attn_probs=True),
        nereid.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True),
    )


def layer_inputs(tokens):
    return normal(2, tokens, 3, Q_HEADS, DIM), integers([range(tokens)])


def test_a_layer_serves_every_length_with_one_graph():
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_compiles(layer, layer_inputs(9), layer_inputs(21), dynamic=True)


def test_caches_and_packed_batches():
    def step(q, k, v, k_cache, v_cache, lengths, offsets):
        return (
            flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=lengths),
            flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=9, return_softmax_lse=True),
            flash_attn_varlen_func(q[:, 0], k[:, 0], v[:, 0], offsets, offsets, 2, 2, causal=True),
        )

    inputs = (*heads(2, 1, 1), *heads(2, 0, 16)[1:], integers([3, 8]), integers([0, 2]))
    assert_compiles(step, inputs)


def test_what_needs_padding_or_gathering():
    def step(q, k, v, lengths):
        return (
            flash_attn_func(q[..., :59], k[..., :59], v[..., :59]),
            flash_attn_with_kvcache(q[:, 1:], k, v, cache_seqlens=lengths, causal=True),
        )

    assert_compiles(step, (*heads(2, 3, 16), integers([3, 8])))


def append_to_layer_1(q, k, v, caches):
    return flash_attn_with_kvcache(q, *caches[1].unbind(), k, v, cache_seqlens=3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("first, dynamic", [(0, True), (1, False)])
def test_views_are_written_at_their_own_offsets(mode, first, dynamic):
    with mode():
        q, k, v = heads(2, 1, 1)
        caches = normal(5, 2, 2, 16, KV_HEADS, DIM)
        wanted = caches.clone()
        wanted[first + 1, :, :, 3:4] = torch.stack([k, v])
        compiled = torch.compile(append_to_layer_1, fullgraph=True, dynamic=dynamic)
        compiled(q, k, v, caches[first : first + 2])
        assert torch.equal(caches, wanted)


def append_to_halves(q, k, v, k_cache, v_cache):
    return flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=3)


def test_inputs_that_share_a_storage_are_written_at_their_own_offsets():
    q, k, v = heads(2, 1, 1)
    cache = normal(2, 2, 16, KV_HEADS, DIM)
    wanted = cache.clone()
    out = torch.compile(append_to_halves, fullgraph=True)(q, k, v, *cache)
    assert torch.equal(out, append_to_halves(q, k, v, *wanted))
    assert torch.equal(cache, wanted)


@pytest.mark.parametrize("part", [lambda x: x[1:], lambda x: x[1:].clone().flatten(0, 1)])
def test_a_clone_of_a_view_is_written_with_the_views_values(part):
    def step(x, positions):
        q = part(x).clone()
        nereid.rope(q, None, nereid.Rotary(positions))
        return q + 1

    assert_compiles(step, (heads(2, 2, 0)[0], integers([3, 4])))


@pytest.mark.parametrize(
    "step, shapes, dynamic",
    [(append_to_layer_1, [(2, 2, 2)], False), (append_to_halves, [(2,), (2,)], True)],
)
def test_a_cache_is_written_without_a_copy(step, shapes, dynamic):
    inputs = (*heads(2, 1, 1), *[normal(*each, 16, KV_HEADS, DIM) for each in shapes])
    _, (code,) = run_and_get_code(torch.compile(step, fullgraph=True, dynamic=dynamic), *inputs)
    assert "nereid.launch_kv_cache_attention" in code
    assert "_fused_" not in code and "nereid.copy" not in code


def test_the_own_api_with_its_objects():
    runtime = nereid.Runtime()
    plan = nereid.PagedPlan(nereid.PagedShape(**SIZES, shared_prefixes=True), runtime=runtime)
    frequencies = nereid.RopeFrequencies(DIM, 500000, nereid.Llama3Scaling())

    def step(q, k, v, k_cache, v_cache, slots, table, lengths):
        rotary = nereid.Rotary(slots, frequencies=frequencies)
        nereid.append(plan, k, v, (k_cache, v_cache), slots, rotary=rotary, q=q)
        nereid.rope(q, k, rotary, runtime=runtime)
        nereid.find_shared_prefixes(plan, table, lengths)
        lse = q.new_empty((2, Q_HEADS), dtype=torch.float32)
        out = nereid.paged_attention(
            plan, q, (k_cache, v_cache), table, lengths, lse=lse, shared_prefixes=True
        )
        return nereid.merge([(out, lse), (q, lse)])

    tokens = [each[0] for each in heads(1, 2, 2)]
    cache = [normal(2, KV_HEADS, 16, DIM) for _ in range(2)]
    tables = integers([4, 25]), integers([[0], [1]]), integers([5, 10])
    assert assert_compiles(step, (*tokens, *cache, *tables)).isfinite().all()


@needs_gpu
def test_with_cuda_graphs():
    def step(q, k, v, lengths):
        return flash_attn_with_kvcache(q, k * 2, v * 2, cache_seqlens=lengths), layer(
            q[:, None].expand(-1, 2, 3, -1, -1).clone(), lengths[None]
        )

    inputs = [(*heads(2, 1, 16), integers([3, length])) for length in range(1, 5)]
    assert_compiles(step, *inputs, mode="reduce-overhead")


def test_a_gradient_is_refused():
    q, k, v = heads(1, 2, 2)
    with pytest.raises(RuntimeError, match="q needs a gradient"):
        torch.compile(flash_attn_func, backend="aot_eager")(q.requires_grad_(), k, v)


def test_the_first_call_of_a_process_can_be_a_compiled_one():
    program = f"""
import nereid, torch
q = torch.ones(1, 2, {Q_HEADS}, {DIM}, device="{DEVICE}", dtype=torch.float16)
k = q[:, :, :{KV_HEADS}]
attend = lambda: nereid.scaled_dot_product_attention(
    *[each.transpose(1, 2) for each in (q, k, k)], is_causal=True, enable_gqa=True)
assert (torch.compile(attend, fullgraph=True, backend="eager")() == 1).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_jit_trace_is_refused():
    with pytest.raises(nereid.Unsupported, match="torch.jit.trace"):
        torch.jit.trace(lambda q, k, v: q + flash_attn_func(q, k, v), tuple(heads(1, 3, 3)))
