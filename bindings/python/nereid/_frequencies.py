"""The frequencies of rotary embedding, and the ways in which models scale them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

from nereid import _core
from nereid._handles import Value


@dataclass(frozen=True)
class LinearScaling:
    factor: float


@dataclass(frozen=True)
class DynamicNtkScaling:
    factor: float
    original_length: int
    length: int


@dataclass(frozen=True)
class YarnScaling:
    factor: float
    original_length: int
    beta_fast: float = 32
    beta_slow: float = 1
    truncate: bool = True
    mscale: float = 1
    mscale_all_dim: float = 0
    magnitude: float | None = None


@dataclass(frozen=True)
class LongRopeScaling:
    short_factors: Sequence[float]
    long_factors: Sequence[float]
    factor: float
    original_length: int
    length: int
    magnitude: float | None = None


@dataclass(frozen=True)
class Llama3Scaling:
    factor: float = 8
    original_length: int = 8192
    low_freq_factor: float = 1
    high_freq_factor: float = 4


RopeScaling = LinearScaling | DynamicNtkScaling | YarnScaling | LongRopeScaling | Llama3Scaling
_SCALINGS = {kind.__name__: kind for kind in get_args(RopeScaling)}


class RopeFrequencies(Value[_core.RopeFrequencies]):
    """`base ** (-2n / rotary_dim)` for pair n, then scaled."""

    def __init__(self, rotary_dim: int, base: float, scaling: RopeScaling | None = None) -> None:
        if scaling is None:
            super().__init__(rotary_dim=rotary_dim, base=base)
        elif (kind := type(scaling).__name__) in _SCALINGS:
            super().__init__(rotary_dim=rotary_dim, base=base, kind=kind, fields=vars(scaling))
        else:
            raise TypeError(f"scaling cannot be {scaling!r:.60}")

    @classmethod
    def from_radians(cls, radians: Sequence[float], magnitude: float = 1) -> "RopeFrequencies":
        """The caller's own, in radians per position."""
        frequencies: RopeFrequencies = cls._from_recipe(radians=radians, magnitude=magnitude)
        return frequencies

    @staticmethod
    def _make(**recipe: Any) -> _core.RopeFrequencies:
        if "radians" in recipe:
            return _core.RopeFrequencies(recipe["radians"], recipe["magnitude"])
        scaling = _SCALINGS[recipe["kind"]](**recipe["fields"]) if "kind" in recipe else None
        return _core.scaled_frequencies(recipe["rotary_dim"], recipe["base"], scaling)

    @property
    def radians(self) -> list[float]:
        return self._native.radians()

    @property
    def magnitude(self) -> float:
        return self._native.magnitude()
