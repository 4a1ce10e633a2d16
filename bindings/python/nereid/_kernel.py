"""What `JitKernel` and `TritonKernel` have in common: they are called as Triton's kernels are."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple

from nereid import _core
from nereid._errors import Unsupported
from nereid._runtime import KernelInfo

Meta = dict[str, Any]
Grid = Sequence[int] | Callable[[Meta], Sequence[int]]

# In the order of `nereid::ConfigSource`.
_SOURCES = ("shipped_default", "tuning_record", "caller")


def cdiv(count: int, step: int) -> int:
    return (count + step - 1) // step


class Choice(NamedTuple):
    """What a call runs."""

    kernel: KernelInfo
    config: dict[str, Any]
    source: str


@dataclasses.dataclass
class Definition:
    """A `nereid::KernelDefinition`."""

    name: str
    parameters: Sequence[tuple[str, str, int]]
    source: str = ""
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    heuristics: dict[str, Callable[[Meta], Any]] = dataclasses.field(default_factory=dict)
    shared_bytes: int | Callable[[Meta], int] = 0
    launch_pdl: bool = False
    configs: Sequence[Mapping[str, int]] = ()
    configs_yaml: str = ""
    key: Sequence[str] = ()
    prune: Callable[[Meta], bool] | None = None
    record_name: str = ""
    reset_to_zero: Sequence[str] = ()
    restore_value: Sequence[str] = ()
    outputs: Sequence[str] = ()
    tolerance: float | None = None
    triton_folder: Callable[[dict[str, int]], str] | None = None
    # A config as the kernel's author wrote it, from the numbers that the library has.
    settings_of: Callable[[dict[str, int]], Meta] = dict


def settings_in(config: Any) -> dict[str, Any]:
    """Of a dict, or of a `triton.Config`."""
    if getattr(config, "pre_hook", None) is not None:
        raise Unsupported("Nereid runs no pre_hook of a config")
    return dict(config.all_kwargs() if hasattr(config, "all_kwargs") else config)


class Kernel:
    """Make one, and keep it. Threads may share it."""

    def __init__(self, native: _core.Kernel) -> None:
        self._native = native
        self._launch = native.launcher()

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        """What launches the kernel, on the current stream of its tensors' library."""
        return MethodType(self._launch, grid)

    def warmup(self, *args: Any, grid: Grid, **kwargs: Any) -> Choice:
        """Loads the kernels of this call and of those with smaller sizes, and launches none."""
        return _choice(*self._native.warmer()(grid, *args, **kwargs))

    def tune(self, *args: Any, grid: Grid, **kwargs: Any) -> Choice:
        """Checks and times every config on this call, and records the best."""
        return _choice(*self._native.tuner()(grid, *args, **kwargs))


def _choice(kernel: tuple[Any, ...], config: dict[str, Any], source: int) -> Choice:
    return Choice(KernelInfo(*kernel), config, _SOURCES[source])
