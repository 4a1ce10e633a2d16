"""Chooses between the module's own calls and torch's operators.

A call of `_core` passes itself on to the operators whenever torch has a say in it. That leaves
Dynamo, which reads Python and cannot look inside `_core`.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from nereid import _core
from nereid._errors import Unsupported
from nereid._import_hooks import when_imported

_is_dynamo_compiling: Callable[[], bool] = bool
_torch_calls: Any = None


def operations() -> Any:
    return _torch_calls if _is_dynamo_compiling() else _core


def _register_with_torch() -> None:
    """A saved program names the operators, so they must exist before any call is made."""
    global _is_dynamo_compiling, _torch_calls
    # A torch that is too old must still import. A call on its tensors raises this again.
    with contextlib.suppress(Unsupported):
        import torch

        from nereid._torch import calls

        _torch_calls, _is_dynamo_compiling = calls, torch.compiler.is_dynamo_compiling


when_imported("torch", _register_with_torch)
