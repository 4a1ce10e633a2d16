"""Changes the forward of some modules of a class, and not of the others.

A module gets a subclass of its class. A method stored on the module would stay bound to the
original in a shallow copy or a replica, and be lost in a pickle.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

Forward = Callable[..., Any]
ModuleClass = type[torch.nn.Module]
# Makes the new forward for a class. Pickles refer to it by name.
Change = Callable[[ModuleClass], Forward]

# Accelerate's hooks keep a bound forward under the first name, and leave it under the second.
_BOUND_FORWARDS = ("_old_forward", "forward")


def global_names(function: Forward) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_names if code else ()


def runs_its_own_forward(module: torch.nn.Module) -> bool:
    forward = vars(module).get("_old_forward", module.forward)
    return getattr(forward, "__func__", None) is type(module).forward


def change_forward(module: torch.nn.Module, change: Change) -> None:
    if not hasattr(type(module), "_class_before_nereid"):
        _set_class(module, _subclass(type(module), change))


def restore_forward(module: torch.nn.Module) -> None:
    if original := vars(type(module)).get("_class_before_nereid"):
        _set_class(module, original)


def _set_class(module: torch.nn.Module, kind: ModuleClass) -> None:
    for name in _BOUND_FORWARDS:
        if getattr(vars(module).get(name), "__func__", None) is type(module).forward:
            setattr(module, name, types.MethodType(kind.forward, module))
    module.__class__ = kind


def _subclass(original: Any, change: Change) -> ModuleClass:
    return _subclass_for(original, original.forward, change)  # A forward can be replaced.


@functools.cache
def _subclass_for(original: ModuleClass, forward: Forward, change: Change) -> ModuleClass:
    def reduce(module: torch.nn.Module, protocol: int) -> tuple[Any, ...]:
        return _new_module, (original, change), module.__getstate__()

    members = {
        "forward": functools.wraps(forward)(change(original)),
        "__reduce_ex__": reduce,
        "__module__": __name__,
        "_class_before_nereid": original,
    }
    # Device maps and sharding policies know a layer by the name of its class.
    return type(original.__name__, (original,), members)


def _new_module(original: ModuleClass, change: Change) -> torch.nn.Module:
    return object.__new__(_subclass(original, change))
