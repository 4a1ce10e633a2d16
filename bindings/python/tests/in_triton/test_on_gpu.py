"""A kernel writes the same bits when Nereid launches it as when Triton does."""

import pytest
import triton

import nereid
from conventions import CALLS, scale


@pytest.mark.parametrize("make", CALLS)
def test_the_results_are_tritons(gpu, make):
    def contents_after(launcher_of):
        gpu.start()
        call = make(gpu)
        before = gpu.contents()
        launcher_of(call.kernel)[call.grid](*call.args, **call.kwargs)
        assert gpu.contents() != before
        return gpu.contents()

    assert contents_after(nereid.TritonKernel) == contents_after(lambda kernel: kernel)


def test_tuning_in_place_scales_once_and_a_graph_replays_it(gpu):
    import torch

    configs = [triton.Config({"BLOCK": block}) for block in (64, 1024)]
    runtime = nereid.Runtime(autotune=True)
    kernel = nereid.TritonKernel(
        triton.autotune(configs, ["n"], restore_value=["out"])(scale), runtime=runtime
    )
    x = gpu.tensor(100_000)
    original = x.clone()

    def grid(meta):
        return (triton.cdiv(meta["n"], meta["BLOCK"]),)

    kernel[grid](x, x, len(x))
    assert torch.equal(x, 2 * original)
    assert kernel.warmup(x, x, len(x), grid=grid).source == "tuning_record"

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[grid](x, x, len(x))
    graph.replay()
    graph.replay()
    assert torch.equal(x, 8 * original)
