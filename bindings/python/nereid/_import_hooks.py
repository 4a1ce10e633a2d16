"""Runs code once another module is imported, without being the one to import it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, callback: Callable[[], object]) -> None:
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _Finder(name, callback))
    else:
        callback()


class _Finder:
    """It stays until the module has run, since a program may find a spec and never load it."""

    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name = name
        self._callback = callback
        self._is_asking_others = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking_others:
            return None
        self._is_asking_others = True  # Python holds its import lock while it calls a finder.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking_others = False
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Loader(spec.loader, self._finish)
        found: ModuleSpec = spec
        return found

    def _finish(self) -> None:
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        self._callback()


class _Loader:
    def __init__(self, loader: Any, afterwards: Callable[[], None]) -> None:
        self._loader = loader
        self._afterwards = afterwards

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        module.__loader__ = spec.loader = self._loader
        self._loader.exec_module(module)
        self._afterwards()
