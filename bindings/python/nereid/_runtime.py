"""Runtimes, and loading kernels ahead of their first use."""

import os
from typing import NamedTuple

from nereid import _core
from nereid._handles import Resource
from nereid._shapes import Shape


class Runtime(Resource[_core.Runtime]):
    """Owns loaded kernels and the tuning policy. Calls that are given none share a default one.

    An option that is left out comes from the NEREID_* variables. Keep a runtime for as long as its
    kernels may run, in a graph too.
    """

    def __init__(
        self,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        max_cache_bytes: int | None = None,
        interpret: bool | None = None,
        interpret_chip: str | None = None,
        host_compiler: str | None = None,
        nvrtc: str | os.PathLike[str] | None = None,
        autotune: bool | None = None,
        always_compile: bool | None = None,
        require_prepared: bool | None = None,
        max_multiprocessors: int | None = None,
    ) -> None:
        changes: dict[str, object] = {
            "cache_dir": cache_dir and os.fspath(cache_dir),
            "max_cache_bytes": max_cache_bytes,
            "interpret": interpret,
            "interpret_chip": interpret_chip,
            "host_compiler": host_compiler,
            "nvrtc": nvrtc and os.fspath(nvrtc),
            "autotune": autotune,
            "always_compile": always_compile,
            "require_prepared": require_prepared,
            "max_multiprocessors": max_multiprocessors,
        }
        super().__init__(_core.Runtime(changes))


class DeviceInfo(NamedTuple):
    name: str
    arch: str
    multiprocessors: int
    interpreted: bool


class KernelInfo(NamedTuple):
    name: str
    constants: str
    key: str
    compiled: bool
    milliseconds: float


def device(runtime: Runtime | None = None) -> DeviceInfo:
    """The current GPU, or the interpreter."""
    return DeviceInfo(*_core.device(runtime))


def kernels(runtime: Runtime | None = None) -> list[KernelInfo]:
    """Every kernel loaded so far."""
    return [KernelInfo(*fields) for fields in _core.kernels(runtime)]


def prepare(
    shape: Shape,
    *,
    max_batch: int = 1024,
    max_length: int = 2**20,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> int:
    """Loads every kernel that calls of this shape can need. Returns the bytes of a plan."""
    return _core.prepare(runtime, stream, shape, max_batch, max_length)
