import pytest
import torch
from test_api import OldTorchTensor, OnlyDlpack

import nereid
from nereid.flash_attn import flash_attn_func, flash_attn_with_kvcache
from support import DIM, SIZES, angles, assert_near, attention, heads, integers, needs_gpu, rotated

pytestmark = needs_gpu


@pytest.mark.parametrize("kind", [torch.Tensor, OldTorchTensor])
@pytest.mark.parametrize("is_explicit", [False, True])
def test_a_call_follows_the_work_of_its_stream(kind, is_explicit):
    q, k, v = heads(1, 9, 20)
    wanted = nereid.flash_attention(q, k, v, causal=True)
    late_q, out = torch.zeros_like(q), torch.zeros_like(q)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        late_q.copy_(q)
    with torch.cuda.stream(None if is_explicit else stream):
        chosen = stream.cuda_stream if is_explicit else None
        nereid.flash_attention(late_q.as_subclass(kind), k, v, out=out, causal=True, stream=chosen)
    torch.cuda.synchronize()
    assert torch.equal(out, wanted)


@pytest.mark.parametrize("tells_its_stream", [False, True])
def test_another_library_sees_the_result_on_its_own_stream(tells_its_stream):
    q, k, v = heads(1, 9, 20)
    wanted = nereid.flash_attention(q, k, v, causal=True)
    stream, out = torch.cuda.Stream(), torch.zeros_like(q)
    foreign = [OnlyDlpack(each) for each in (q, k, v, out)]
    for each in foreign if tells_its_stream else ():
        each.__cuda_array_interface__ = {"stream": stream.cuda_stream}
    torch.cuda.synchronize()
    torch.cuda._sleep(50_000_000)  # On the default stream.
    with torch.cuda.stream(stream):
        nereid.flash_attention(*foreign[:3], out=foreign[3], causal=True)
        assert torch.equal(out, wanted)


def test_a_call_runs_in_a_green_context_that_is_current():
    q, k, v = heads(1, 1, 512)
    exact = attention(q, k, v)[0]
    whole = nereid.device().multiprocessors
    runtime = nereid.Runtime(require_prepared=True)
    shape = nereid.FlashShape(**SIZES)
    nereid.prepare(shape, max_batch=1, max_length=512, runtime=runtime)
    green = torch.cuda.green_contexts.GreenContext.create(16, torch.cuda.current_device())
    green.set_context()
    try:
        assert nereid.device().multiprocessors < whole
        # Each context loads its own kernels, which shows where a call went.
        with pytest.raises(nereid.Error) as missed:
            nereid.flash_attention(q, k, v, runtime=runtime)
        assert missed.value.code == "not_prepared"
        outs = flash_attn_func(q, k, v), flash_attn_with_kvcache(q, k, v)
        torch.cuda.synchronize()
    finally:
        green.pop_context()
    assert nereid.device().multiprocessors == whole
    for out in (*outs, nereid.flash_attention(q, k, v, runtime=runtime)):
        assert_near(out, exact)


def test_results_come_from_torchs_allocator():
    q, k, v = heads(1, 9, 20)
    before = torch.cuda.memory_stats()["allocated_bytes.all.allocated"]
    out = flash_attn_func(q, k, v, causal=True)
    assert torch.cuda.memory_stats()["allocated_bytes.all.allocated"] == before + out.nbytes


def test_a_graph_captured_at_one_length_replays_at_another():
    q, k, v = heads(2, 1, 1)
    _, k_cache, v_cache = heads(2, 0, 30016)
    lengths = integers([15, 15])

    def step():
        return flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=lengths)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    for length in (29999, 7):
        lengths.fill_(length)
        graph.replay()
        assert torch.equal(v_cache[:, length], v[:, 0])
        assert_near(out, attention(q, k_cache[:, : length + 1], v_cache[:, : length + 1])[0])
        assert torch.equal(out, step())


def test_a_first_call_can_be_captured():
    runtime = nereid.Runtime()
    q, k, v = heads(1, 9, 20)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = nereid.flash_attention(q, k, v, causal=True, runtime=runtime)
    q.normal_()
    graph.replay()
    assert_near(out, attention(q, k, v, causal=True)[0])


def test_streams_decode_at_once_without_sharing_a_workspace():
    inputs = [heads(1, 1, 8192) for _ in range(32)]  # More than the runtime keeps memory for.
    lengths = integers([8000])
    wanted = [flash_attn_with_kvcache(*each, cache_seqlens=lengths) for each in inputs]
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    outs = []
    for stream, each in zip(streams, inputs, strict=True):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            outs.append([flash_attn_with_kvcache(*each, cache_seqlens=lengths) for _ in range(20)])
    torch.cuda.synchronize()
    for repeats, exact in zip(outs, wanted, strict=True):
        assert all(torch.equal(out, exact) for out in repeats)


def test_a_call_that_tunes_rotates_once(tmp_path):
    q = heads(1, 9, 0)[0]
    positions = integers(range(9))
    exact = rotated(q, angles(positions, DIM))
    runtime = nereid.Runtime(autotune=True, cache_dir=tmp_path)
    nereid.rope(q, None, nereid.Rotary(positions), runtime=runtime)
    assert len(nereid.kernels(runtime)) > 1
    assert_near(q, exact)
