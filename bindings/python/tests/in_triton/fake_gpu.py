"""Puts Triton and Nereid on tests/fake_cuda, and records what either launches."""

import contextlib
import ctypes as c
import itertools
import math
import os
import re
import struct
from pathlib import Path
from typing import NamedTuple

import triton
from triton.backends.nvidia import driver

FOLDER = Path(__file__).parents[4] / "build/bin/fake-cuda"

# DLPack's code and bits.
DTYPES = {"int16": (0, 16), "int32": (0, 32), "uint8": (1, 8), "bool": (6, 8)}
DTYPES |= {"float16": (2, 16), "float32": (2, 32), "float64": (2, 64), "bfloat16": (4, 16)}

# The launch attributes that are compared, and their bytes. Triton also prefers to spread clusters.
ATTRIBUTES = {2: ("cooperative", 4), 4: ("cluster", 12), 6: ("pdl", 4)}


class Dtype(str):
    @property
    def itemsize(self):
        return DTYPES[self][1] // 8

    @property
    def is_floating_point(self):
        return "float" in self


_dtypes = {name: Dtype(name) for name in DTYPES}
_addresses = itertools.count(1 << 41, 1 << 30)
_new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Tensor:
    """It says that it is on a GPU. No memory is at its address."""

    device = 0
    uint8 = "uint8"

    def __init__(self, shape, dtype, strides=None, address=None):
        self.shape, self.dtype = tuple(shape), _dtypes[dtype]
        self._strides = strides or tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))
        self._address = address or next(_addresses)
        self._axes = [(c.c_int64 * len(shape))(*each) for each in (shape, self._strides)]
        fields = self._address, 2, 0, len(shape), *DTYPES[dtype], 1, *map(c.addressof, self._axes)
        self._managed = c.create_string_buffer(struct.pack("PiiiBBHPP24x", *fields))

    def __getitem__(self, rows):
        address = self._address + rows.start * self._strides[0] * self.dtype.itemsize
        return Tensor((self.shape[0] - rows.start, *self.shape[1:]), self.dtype, None, address)

    def data_ptr(self):
        return self._address

    def stride(self):
        return self._strides

    def element_size(self):
        return self.dtype.itemsize

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        return _new_capsule(self._managed, b"dltensor", None)

    def __array_namespace__(self):
        return self

    @staticmethod
    def empty(size, dtype="uint8", device=0):
        """Scratch memory. Its address tells its size."""
        return Tensor([size], dtype, address=(1 << 46) + size * 256)


class Config(c.Structure):
    _fields_ = (
        ("grid", c.c_uint * 3),
        ("block", c.c_uint * 3),
        ("shared_bytes", c.c_uint),
        ("stream", c.c_void_p),
        ("attributes", c.POINTER(c.c_uint * 18)),
        ("attribute_count", c.c_uint),
    )


class Launch(NamedTuple):
    cubin: int
    grid: tuple
    block: tuple
    shared_bytes: int
    attributes: dict
    parameters: list


class Driver(driver.CudaDriver):
    """Triton's own, less what it asks of torch."""

    def __init__(self, capability):
        self.utils, self.launcher_cls = driver.CudaUtils(), driver.CudaLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0
        self.get_device_capability = lambda device: divmod(capability, 10)


def parameter_sizes(ptx):
    """Nereid reads them from the cubin, so this is a second opinion."""
    declared = re.search(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL)[1]
    found = re.findall(r"\.[busf](\d+) [^,\[]*(?:\[(\d+)\])?", declared)
    return [int(bits) // 8 * int(count or 1) for bits, count in found]


class FakeGpu:
    def __init__(self):
        self.capability = int(os.environ["FAKE_CAPABILITY"])
        os.environ["TRITON_LIBCUDA_PATH"] = str(FOLDER)
        # Whoever asks for libcuda.so.1 from now on gets this one.
        library = c.CDLL(str(FOLDER / "libcuda.so.1"))
        kind = c.CFUNCTYPE(c.c_float, c.POINTER(Config), c.c_size_t, c.POINTER(c.c_void_p))
        self._watcher = kind(self._watch)
        library.fake_watch_launches(self._watcher)
        triton.runtime.driver.set_active(Driver(self.capability))
        triton.set_allocator(lambda size, alignment, stream: Tensor.empty(size))
        self._launches, self._sizes, self._milliseconds = [], [], None

    @staticmethod
    def tensor(*shape, dtype="float32"):
        return Tensor(shape, dtype)

    @contextlib.contextmanager
    def watching(self, sizes=(), milliseconds=lambda launch: 1):
        self._launches, self._sizes, self._milliseconds = [], sizes, milliseconds
        yield self._launches

    def _watch(self, pointer, cubin, values):
        config, attributes = pointer.contents, {}
        for kind, _, *value in config.attributes[: config.attribute_count]:
            if kind in ATTRIBUTES:
                name, size = ATTRIBUTES[kind]
                attributes[name] = value[: size // 4]
        parameters = [c.string_at(values[at], size) for at, size in enumerate(self._sizes)]
        # Newer Tritons clear a bit at the start of a map that matters only on Blackwell.
        parameters = [each[16:] if len(each) == 128 else each for each in parameters]
        shapes = tuple(config.grid), tuple(config.block), config.shared_bytes
        self._launches.append(Launch(cubin, *shapes, attributes, parameters))
        return self._milliseconds(self._launches[-1]) if self._milliseconds else 1
