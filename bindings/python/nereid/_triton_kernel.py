"""Kernels that Triton compiles, and Nereid launches."""

import os
from collections.abc import Sequence
from typing import Any

from nereid import _core
from nereid._errors import InvalidArgument
from nereid._kernel import Definition, Kernel
from nereid._runtime import Runtime
from nereid._triton_compiler import Compiler, Tuning


class TritonKernel(Kernel):
    """A kernel of Triton's, launched by Nereid: `kernel[grid](x, n, BLOCK=256)`.

    `kernel` is a function of `@triton.jit` or `@triton.autotune`, whose configs and key it takes
    over. Or it is one folder of Triton's cache, which needs no Triton, and has one specialisation.
    """

    def __init__(
        self,
        kernel: Any,
        *,
        configs: Sequence[Any] = (),
        key: Sequence[str] = (),
        reset_to_zero: Sequence[str] = (),
        restore_value: Sequence[str] = (),
        outputs: Sequence[str] = (),
        tolerance: float | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        tuning = Tuning(configs, key, reset_to_zero, restore_value, outputs, tolerance)
        if not isinstance(kernel, str | os.PathLike):
            super().__init__(_core.TritonFunction(Compiler(kernel, tuning), runtime))
            return
        if any(tuning):
            raise InvalidArgument("a folder has one config, so it cannot be tuned")
        folder = os.path.abspath(kernel)
        name, parameters = _core.read_triton_folder(folder)
        definition = Definition(name, parameters, triton_folder=lambda _: folder)
        super().__init__(_core.JitKernel(definition, runtime))
