"""Calls that between them use every part of Triton's calling convention."""

import ctypes
from typing import Any, NamedTuple

import pytest
import triton
import triton.language as tl

RELEASE = tuple(map(int, triton.__version__.split(".")[:2]))


@triton.jit
def scale(x, out, n, factor=2.0, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


@triton.jit
def mix(out, bytes_, mask, wide, short, one, big, huge, flag, absent, pair, KIND: tl.constexpr):
    at = tl.arange(0, 32)
    total = tl.load(wide + at) + tl.load(bytes_ + at) + tl.load(short + at) + tl.load(pair[1] + at)
    total += one + big % 7 + (huge % 5).to(tl.int32) + pair[0]
    if KIND == "negated" and absent is None:
        total = -total
    tl.store(out + at, total, mask=tl.load(mask + at) & flag)


@triton.jit
def narrow(out, half: tl.float16, brain: tl.bfloat16, double: tl.float64, short: tl.int16):
    tl.store(out, half)
    tl.store(out + 1, brain)
    tl.store(out + 2, double)
    tl.store(out + 3, short)


@triton.jit
def product(a, b, out, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    program = tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)
    tl.store(out + program * N * N + at, tl.dot(tl.load(a + at), tl.load(b + at)) + program)


@triton.jit
def copy_tiles(shift, source, target, column):
    row = tl.program_id(0) * 32
    tile = source.load([row + shift, column])
    target.store([0, row, column], (tile.to(tl.float32) + source.shape[0]).reshape(1, 32, 128))


@triton.jit
def copy_with_scratch(x, out, rows):
    tiles = tl.make_tensor_descriptor(x, [rows, 64], [64, 1], [16, 64])
    at = tl.program_id(0) * 1024 + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + at, tiles.load([tl.program_id(0) * 16, 0]))


@triton.jit
def copy_by_map(tiles, out):
    tl.store(
        out + tl.arange(0, 32), tl._experimental_descriptor_load(tiles, [32], [32], tl.float32)
    )


class Call(NamedTuple):
    kernel: Any
    grid: Any
    args: tuple
    kwargs: dict = {}


def need(holds, what):
    if not holds:
        pytest.skip(f"needs {what}")


def plain(device):
    x, out = device.tensor(1000), device.tensor(1000)

    def grid(meta):
        return (triton.cdiv(meta["n"], meta["BLOCK"]),)

    return Call(scale, grid, (x, out), {"n": 1000, "BLOCK": 256, "num_warps": 2})


def attributes(device):
    options = {"launch_cooperative_grid": True}
    if RELEASE >= (3, 4) and device.capability >= 90:
        options["launch_pdl"] = True
    return Call(scale, (2,), (device.tensor(128), device.tensor(128), 128, 0.1), options)


def every_kind_of_value(device):
    dtypes = "float32", "uint8", "bool", "float64", "int16"
    tensors = [device.tensor(32, dtype=dtype) for dtype in dtypes]
    pair = 48, device.tensor(33)[1:]
    return Call(mix, [1], (*tensors, 1, 2**40 + 1, 2**63 + 3, True, None, pair, "negated"))


def narrow_scalars(device):
    # Each lies where rounding to nearest, rounding twice and truncating part ways.
    return Call(narrow, (1,), (device.tensor(4), 1 + 2**-11 + 2**-40, 1 + 1.5 * 2**-8, 0.1, -300))


def clusters(device):
    need(device.capability >= 90, "clusters")
    a, b = (device.tensor(128, 128, dtype="float16") for _ in range(2))
    return Call(product, (3, 2), (a, b, device.tensor(6, 128, 128), 128), {"num_ctas": 4})


def host_descriptors(device):
    need(RELEASE >= (3, 4), "Triton 3.4")
    from triton.tools.tensor_descriptor import TensorDescriptor

    padding = ("nan",) if RELEASE >= (3, 5) else ()
    x = device.tensor(90, 256, dtype="bfloat16")
    source = TensorDescriptor(x, [90, 200], [256, 1], [32, 128], *padding)
    target = TensorDescriptor.from_tensor(device.tensor(2, 96, 256), [1, 32, 128])
    if RELEASE >= (3, 7):
        target.round_f32_to_tf32 = True
    return Call(copy_tiles, (3,), (3, source, target, 128))


def device_descriptors(device):
    need(RELEASE >= (3, 4), "Triton 3.4")
    return Call(copy_with_scratch, (5,), (device.tensor(80, 64), device.tensor(80, 64), 80))


def encoded_descriptor(device):
    need(RELEASE == (3, 3) and device.capability >= 90, "Triton 3.3 and TMA")
    return Call(copy_by_map, (1,), (EncodedMap(device.tensor(64)), device.tensor(32)))


class EncodedMap:
    """As Triton 3.3's `create_1d_tma_descriptor` makes it, but with no torch."""

    def __init__(self, tensor):

        self._memory = ctypes.create_string_buffer(256)
        self._address = -(-ctypes.addressof(self._memory) // 128) * 128
        fill = triton.runtime.driver.active.utils.fill_1d_tma_descriptor
        fill(tensor.data_ptr(), tensor.shape[0], 32, 4, self._address)

    def tma_desc_cpu_ptr(self):
        return self._address


CALLS = [
    plain,
    attributes,
    every_kind_of_value,
    narrow_scalars,
    clusters,
    host_descriptors,
    device_descriptors,
    encoded_descriptor,
]
