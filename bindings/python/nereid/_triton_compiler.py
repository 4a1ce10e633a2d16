"""Has Triton compile a function for a call. Nothing here imports Triton before such a call."""

import contextlib
import copy
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nereid import _core
from nereid._errors import InvalidArgument, Unsupported
from nereid._kernel import Definition, settings_in
from nereid._triton_configs import NAMED_FIELDS, NumberedConfigs, Settings

# Triton's front end is not made for threads, and the tuner asks from several.
_compiling = threading.RLock()


class Tuning(NamedTuple):
    configs: Sequence[Any]
    key: Sequence[str]
    reset_to_zero: Sequence[str]
    restore_value: Sequence[str]
    outputs: Sequence[str]
    tolerance: float | None


class _Pointer:
    """All that Triton asks of a tensor. Configs are compiled later, and must not keep it alive."""

    def __init__(self, tensor: Any) -> None:
        self.dtype = tensor.dtype
        self._address = _core.address_of(tensor)

    def data_ptr(self) -> int:
        return self._address


def _without_memory(value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_without_memory(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if hasattr(type(value), "__dlpack__"):
        return _Pointer(value)
    if hasattr(value, "block_shape"):
        value = copy.copy(value)
        value.base, value.block_shape = _Pointer(value.base), list(value.block_shape)
    return value


def _leaves(name: str, kind: Any, value: Any) -> Iterator[tuple[str, str, Any]]:
    """Each name, Triton's type for it and its value, with tuples taken apart."""
    if isinstance(value, tuple):
        kinds = kind if isinstance(kind, tuple) else [kind] * len(value)
        for index, (each, item) in enumerate(zip(kinds, value, strict=True)):
            yield from _leaves(f"{name}.{index}", each, item)
    else:
        yield name, kind, value


def _unwrap(kernel: Any, tuning: Tuning) -> tuple[Any, Tuning]:
    """The function under `@triton.autotune`, and what that says of tuning."""
    if hasattr(kernel, "configs"):
        if tuning.configs:
            raise InvalidArgument("the kernel has the configs of @triton.autotune already")
        for feature, is_used in {
            "pre_hook": kernel.user_defined_pre_hook,
            "post_hook": kernel.user_defined_post_hook,
            "prune_configs_by": kernel.early_config_prune or kernel.perf_model,
        }.items():
            if is_used:
                raise Unsupported(f"Nereid does not take the {feature} of @triton.autotune")
        tuning = tuning._replace(
            configs=kernel.configs,
            key=tuning.key or kernel.keys,
            reset_to_zero=[*kernel.reset_to_zero, *tuning.reset_to_zero],
            restore_value=[*kernel.restore_value, *tuning.restore_value],
        )
        kernel = kernel.fn
    if type(kernel).__name__ == "Heuristics":
        raise Unsupported("Nereid does not take @triton.heuristics; pass its values in the call")
    if type(kernel).__name__ == "InterpretedFunction":
        raise Unsupported("under TRITON_INTERPRET, Triton compiles nothing for Nereid to launch")
    if not hasattr(kernel, "params"):
        raise TypeError(f"a kernel is a folder or a function of @triton.jit, not {kernel!r}")
    if kernel.pre_run_hooks:
        raise Unsupported("Nereid runs no pre_run_hooks")
    return kernel, tuning


def _on_gpu(gpu: int) -> contextlib.AbstractContextManager[Any]:
    """Triton compiles for torch's current GPU, which each thread has its own of."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        return contextlib.nullcontext()
    return torch.cuda.device(gpu)  # type: ignore[no-any-return]


def _folder_of(compiled: Any) -> str:
    from triton.runtime.cache import get_cache_manager

    name = f"{compiled.src.name[:150]}.cubin"  # Triton shortens its files' names.
    cubin: str = get_cache_manager(compiled.hash).get_file(name)
    return os.path.dirname(cubin)


class Compiler:
    def __init__(self, kernel: Any, tuning: Tuning) -> None:
        self._function, self._tuning = _unwrap(kernel, tuning)
        self._configs = [settings_in(config) for config in self._tuning.configs] or [{}]
        self._tuned = {name for config in self._configs for name in config}
        parameters = self._function.params
        self.name: str = self._function.__name__
        self.names: list[str] = [each.name for each in parameters]
        self.is_constant: list[bool] = [each.is_constexpr for each in parameters]
        self.defaults: Settings = {
            each.name: each.default
            for each in parameters
            if each.has_default and each.name not in self._tuned
        }
        self._variables = [each.name for each in parameters if not each.is_constexpr]
        if variables := self._tuned.intersection(self._variables):
            raise Unsupported(f"the configs set {min(variables)}, so make it a tl.constexpr")
        for field in ("key", "reset_to_zero", "restore_value", "outputs"):
            if unknown := set(getattr(self._tuning, field)).difference(self.names):
                raise InvalidArgument(f"{field} names {min(unknown)!r}, which {self.name} lacks")

    def specialise(
        self, call: Settings, gpu: int, is_interpreted: bool
    ) -> tuple[Definition, list[int]]:
        """The kernel for calls like this one, and which of their values it takes."""
        if is_interpreted:
            raise Unsupported(
                "the interpreter cannot run Triton's machine code; unset NEREID_INTERPRET"
            )
        given = {name: call[name] for name in call if name in self._tuned or name in NAMED_FIELDS}
        arguments = {
            name: _without_memory(value) for name, value in call.items() if name not in given
        }

        def compile_config(config: Settings) -> Any:
            with _compiling, _on_gpu(gpu):
                return self._function.warmup(grid=(1,), **arguments, **config)

        wanted = [{"num_warps": 4, **config, **given} for config in self._configs]
        distinct = [config for index, config in enumerate(wanted) if config not in wanted[:index]]
        first, compiled = _first_that_fits(distinct, compile_config, gpu)
        configs = NumberedConfigs(distinct[first:])

        kinds = compiled.src.signature
        leaves = [
            leaf for name in self._variables for leaf in _leaves(name, kinds[name], call[name])
        ]
        passed = [index for index, leaf in enumerate(leaves) if leaf[1] != "constexpr"]
        _, real = _core.read_triton_folder(_folder_of(compiled))
        parameters = [(leaves[at][0], *each[1:]) for at, each in zip(passed, real, strict=True)]
        types = {name: kind for name, kind, _ in parameters}

        def present(names: Sequence[str]) -> list[str]:
            return [name for name in names if name in types]

        sizes = [name for name in present(self._tuning.key) if types[name] in ("i32", "i64")]
        definition = Definition(
            name=self.name,
            parameters=parameters,
            source=self._fingerprint(arguments, types, distinct),
            configs=configs.numbers,
            key=sizes,
            reset_to_zero=present(self._tuning.reset_to_zero),
            restore_value=present(self._tuning.restore_value),
            outputs=present(self._tuning.outputs),
            tolerance=self._tuning.tolerance,
            triton_folder=lambda numbers: _folder_of(compile_config(configs.settings_of(numbers))),
            settings_of=configs.settings_of,
        )
        return definition, passed

    def _fingerprint(self, call: Settings, types: dict[str, str], configs: list[Settings]) -> str:
        """What a record holds for: the code, constants, options and dtypes, but no alignment."""
        constants = {name: value for name, value in call.items() if name not in self._variables}
        memory = {name: kind for name, kind in types.items() if kind[0] != "i"}
        release = sys.modules["triton"].__version__
        parts = [release, self._function.cache_key, sorted(constants.items()), memory, configs]
        return f"{self._function.src}{parts}"


def _first_that_fits(configs: list[Settings], compile_config: Any, gpu: int) -> tuple[int, Any]:
    """As Triton's autotuner does, it passes over configs that the kernel or the GPU refuses."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime import driver

    limits = driver.active.utils.get_device_properties(max(gpu, 0))
    for index, config in enumerate(configs[:-1]):
        with contextlib.suppress(CompileTimeAssertionFailure):
            compiled = compile_config(config)
            if compiled.metadata.shared <= limits["max_shared_mem"]:
                return index, compiled
    return len(configs) - 1, compile_config(configs[-1])
