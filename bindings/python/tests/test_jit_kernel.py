"""`nereid.JitKernel`. in_triton/ has the tests of `nereid.TritonKernel`."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import nereid
from support import DEVICE, needs_gpu, normal

AXPY = """
extern "C" __global__ void axpy(float a, const float* x, float* y, int n) {
  const int end = min(n, int(blockIdx.x + 1) * BLOCK);
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < end; i += blockDim.x) y[i] += a * x[i];
}"""
PARAMETERS = {"a": "f32", "x": "*f32", "y": ("*f32", 16), "n": "i32"}
CONFIGS = [{"BLOCK": 256, "num_warps": 2}, {"BLOCK": 512, "num_warps": 1}]


def by_block(meta):
    return (nereid.cdiv(meta["n"], meta["BLOCK"]),)


def axpy(**options):
    tuning = {"configs": CONFIGS, "key": ["n"], "restore_value": ["y"]}
    return nereid.JitKernel("axpy", AXPY, PARAMETERS, **tuning | options)


def ones():
    return torch.ones(1000, device=DEVICE)


def test_a_call_takes_the_default_config_or_its_keywords():
    kernel, x, y, seen = axpy(), normal(1000, dtype=torch.float32), ones(), []

    def grid(meta):
        seen.append((meta["BLOCK"], meta["num_warps"], meta["a"], meta["x"] is x))
        return by_block(meta)

    kernel[grid](2, x, y, 1000)
    kernel[grid](np.float32(0.5), n=np.int64(900), y=y, x=x, BLOCK=512)
    assert seen == [(256, 2, 2, True), (512, 1, 0.5, True)]
    torch.testing.assert_close(y, 1 + x * torch.tensor([2.5] * 900 + [2] * 100, device=DEVICE))
    assert kernel.warmup(2, x, y, 1000, grid=grid)[1:] == (CONFIGS[0], "shipped_default")
    assert kernel.warmup(2, x, y, 1000, grid=grid, BLOCK=512)[1:] == (CONFIGS[1], "caller")


def test_with_no_configs_a_keyword_is_a_constant():
    kernel, y = nereid.JitKernel("axpy", AXPY, PARAMETERS), ones()
    kernel[(1,)](1.0, ones(), y, 1000, BLOCK=256, num_warps=2)
    assert y.tolist() == [2] * 256 + [1] * 744


def test_every_kind_of_argument_arrives():
    source = """#include "pair.h"
    extern "C" __global__ void echo(double* out, const DTYPE* x, const void* absent, Pair pair,
        nereid::hw::f16 half, nereid::hw::bf16 brain, unsigned long long huge, bool flag) {
      using nereid::hw::widen;
      float* shared = &nereid::hw::shared_memory<float>();
      shared[TWICE] = widen(x[1]);
      const double seen[] = {shared[TWICE], double(!absent), double(pair.first), pair.second,
          widen(half), widen(brain), double(huge >> 60), double(flag), TWICE, IS_ON};
      for (int i = 0; i < 10; ++i) out[i] = seen[i];
    }"""
    parameters = {"out": "*f64", "x": "*DTYPE", "absent": "*", "pair": "struct[8]", "half": "f16"}
    kernel = nereid.JitKernel(
        "echo",
        source,
        parameters | {"brain": "bf16", "huge": "u64", "flag": "i1"},
        headers={"pair.h": "struct Pair { int first; float second; };"},
        heuristics={"TWICE": lambda meta: 2 * meta["SIZE"]},
        shared_bytes=lambda meta: 4 * (meta["TWICE"] + 1),
    )
    out = torch.zeros(10, dtype=torch.float64, device=DEVICE)
    x = torch.tensor([0, 3], dtype=torch.bfloat16, device=DEVICE)
    rest = struct.pack("if", -4, 0.5), 1.5, 1 + 1.5 * 2**-8, 2**64 - 1, True
    for address in (None, x.data_ptr()):
        kernel[1, 1](out, x, address, *rest, DTYPE=x.dtype, SIZE=21, IS_ON=True, num_warps=1)
        assert out.tolist() == [3, address is None, -4, 0.5, 1.5, 1 + 2**-7, 15, 1, 42, 1]


def test_prune_drops_a_config():
    kernel = axpy(prune=lambda meta: meta["n"] > 512 and meta["BLOCK"] == 256)
    blocks = [kernel.warmup(1, ones(), ones(), n, grid=(1,)).config["BLOCK"] for n in (512, 513)]
    assert blocks == [256, 512]


def test_threads_share_a_kernel():
    kernel, outputs = axpy(), [ones() for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda a: kernel[by_block](a, ones(), outputs[a], 1000), range(8)))
    assert [each.unique().item() for each in outputs] == list(range(1, 9))


@pytest.mark.parametrize(
    "changes, error, cause",
    [
        ({"n": 1.5}, nereid.InvalidArgument, "n takes an integer"),
        ({"n": 2**31}, nereid.InvalidArgument, "no i32 holds"),
        ({"n": 2**64 - 1}, nereid.InvalidArgument, "no i32 holds"),
        ({"a": "1"}, TypeError, "a cannot be '1'"),
        ({"x": ones().double()}, nereid.InvalidArgument, "its tensor is f64"),
        ({"x": ones().half()}, nereid.InvalidArgument, "its tensor is f16"),
        ({"y": ones()[1:]}, nereid.InvalidArgument, "multiple of 16"),
        ({"y": ...}, TypeError, "axpy needs a value for y"),
        ({"BLOCK": 1.5}, TypeError, "BLOCK cannot be 1.5"),
        ({"num_warp": 2}, nereid.InvalidArgument, "named num_warp"),
    ],
)
def test_a_wrong_call_names_its_cause(changes, error, cause):
    call = {"a": 1, "x": ones(), "y": ones(), "n": 10} | changes
    with pytest.raises(error, match=cause):
        axpy()[(1,)](**{name: value for name, value in call.items() if value is not ...})


def test_a_wrong_definition_names_its_cause():
    with pytest.raises(nereid.InvalidArgument, match="no integer parameter named 'x'"):
        axpy(key=["x"])
    with pytest.raises(TypeError, match="key cannot be 'n'"):
        axpy(key="n")
    with pytest.raises(ZeroDivisionError):
        axpy(shared_bytes=lambda meta: 1 // 0)[(1,)](1, ones(), ones(), 10)


@needs_gpu
def test_tuning_runs_the_call_once_and_leaves_a_record(tmp_path):
    y = ones()
    axpy(runtime=nereid.Runtime(cache_dir=tmp_path, autotune=True))[by_block](2, ones(), y, 1000)
    assert y.unique().item() == 3
    later = axpy(runtime=nereid.Runtime(cache_dir=tmp_path, autotune=False))
    assert later.warmup(2, ones(), y, 1000, grid=by_block).source == "tuning_record"
