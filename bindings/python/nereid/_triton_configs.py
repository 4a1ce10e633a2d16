"""Triton's configs as the library has them, which is as names and ints."""

from collections.abc import Sequence
from typing import Any

Settings = dict[str, Any]

NAMED_FIELDS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def _is_plain(value: Any) -> bool:
    return isinstance(value, int) and -(2**31) <= value < 2**31


def _identity(numbers: dict[str, int]) -> frozenset[tuple[str, int]]:
    """The library leaves out a named field that is 0."""
    return frozenset(each for each in numbers.items() if each[1] or each[0] not in NAMED_FIELDS)


class NumberedConfigs:
    """A setting that is not an int in every config goes by the first config with its value."""

    def __init__(self, configs: Sequence[Settings]) -> None:
        self.numbers: list[dict[str, int]] = [{} for _ in configs]
        for name in sorted({name for config in configs for name in config}):
            values: list[Any] = [config.get(name) for config in configs]
            if name in NAMED_FIELDS:
                values = [value or 0 for value in values]
            are_plain = all(map(_is_plain, values))
            for numbers, value in zip(self.numbers, values, strict=True):
                numbers[name] = int(value) if are_plain else values.index(value)
        self._settings = dict(zip(map(_identity, self.numbers), configs, strict=True))

    def settings_of(self, numbers: dict[str, int]) -> Settings:
        if (settings := self._settings.get(_identity(numbers))) is None:
            raise LookupError(f"{numbers} is none of the kernel's configs")
        return dict(settings)
