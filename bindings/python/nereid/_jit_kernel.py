"""Your own kernels, in CUDA C++."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nereid import _core
from nereid._kernel import Definition, Kernel, Meta, settings_in
from nereid._runtime import Runtime


class JitKernel(Kernel):
    """A CUDA C++ kernel that is specialised, cached and tuned: `kernel[grid](x, n, BLOCK=256)`.

    `parameters` gives each one's type, such as "i32" or "*f16", or that and what it must be a
    multiple of. A keyword that names none of them is a constant of the source, or a part of the
    config if `configs` has it.
    """

    def __init__(
        self,
        name: str,
        source: str,
        parameters: Mapping[str, str | tuple[str, int]],
        *,
        headers: Mapping[str, str] | None = None,
        heuristics: Mapping[str, Callable[[Meta], Any]] | None = None,
        shared_bytes: int | Callable[[Meta], int] = 0,
        launch_pdl: bool = False,
        configs: Sequence[Any] = (),
        configs_yaml: str = "",
        key: Sequence[str] = (),
        prune: Callable[[Meta], bool] | None = None,
        record_name: str = "",
        reset_to_zero: Sequence[str] = (),
        restore_value: Sequence[str] = (),
        outputs: Sequence[str] = (),
        tolerance: float | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        definition = Definition(
            name=name,
            parameters=[
                (each, kind, 1) if isinstance(kind, str) else (each, *kind)
                for each, kind in parameters.items()
            ],
            source=source,
            headers=dict(headers or {}),
            heuristics=dict(heuristics or {}),
            shared_bytes=shared_bytes,
            launch_pdl=launch_pdl,
            configs=[settings_in(config) for config in configs],
            configs_yaml=configs_yaml,
            key=key,
            prune=prune,
            record_name=record_name,
            reset_to_zero=reset_to_zero,
            restore_value=restore_value,
            outputs=outputs,
            tolerance=tolerance,
        )
        super().__init__(_core.JitKernel(definition, runtime))
