"""Objects of the C++ library, and the text that stands for them in torch's graphs."""

import functools
import itertools
import json
import os
import weakref
from typing import Any, Generic, TypeVar

from nereid._errors import Unsupported

Native = TypeVar("Native")


class Value(Generic[Native]):
    """A graph holds the arguments that make it, so any process can make it again."""

    _native: Native

    def __init__(self, **recipe: Any) -> None:
        self._native = self._make(**recipe)
        self._text = json.dumps(recipe, default=_as_json)

    @staticmethod
    def _make(**recipe: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def _from_recipe(cls, **recipe: Any) -> Any:
        value = cls.__new__(cls)
        Value.__init__(value, **recipe)
        return value

    @classmethod
    @functools.lru_cache(maxsize=256)
    def _from_text(cls, text: str, name: str) -> Any:
        return cls._from_recipe(**json.loads(text))

    def _as_text(self, is_guarded: bool) -> str:
        return self._text

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _native=self._make(**json.loads(state["_text"])))


def _as_json(item: Any) -> Any:
    """For the numbers and sequences that `json` does not know, such as NumPy's."""
    if hasattr(item, "tolist"):
        return item.tolist()
    return list(item) if hasattr(item, "__len__") else float(item)


_numbers = itertools.count()
_live: "weakref.WeakValueDictionary[str, Resource[Any]]" = weakref.WeakValueDictionary()


class Resource(Generic[Native]):
    """It holds state on a GPU, so a graph can only refer to it."""

    def __init__(self, native: Native) -> None:
        self._native = native
        self._number = str(next(_numbers))
        self._unique_name = os.urandom(16).hex()
        _live[self._number] = _live[self._unique_name] = self

    @classmethod
    def _from_text(cls, text: str, name: str) -> Any:
        if (found := _live.get(text)) is None:
            raise Unsupported(
                f"this graph uses a {name} that has been freed or is another process's. "
                "It cannot be saved with a graph: keep it alive, or trace the graph again"
            )
        return found

    def _as_text(self, is_guarded: bool) -> str:
        """torch.compile checks at every call that the object has the graph's text. There a number
        is safe, and lets the next process find the graph in torch's caches."""
        return self._number if is_guarded else self._unique_name
