"""What flash and paged attention can do to their scores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nereid import _core
from nereid._handles import Value
from nereid._interop import Tensor


class ScoreFunction(Value[_core.ScoreFunction]):
    """Bodies of C++ functions, compiled into the kernel. Make it once, for many calls.

    `tensors` gives the dtype and the rank of each tensor that they read, by name.
    """

    def __init__(
        self,
        *,
        range: str = "",
        mask: str = "",
        score: str = "",
        tensors: Mapping[str, tuple[object, int]] | None = None,
    ) -> None:
        named = {
            name: (str(getattr(dtype, "__name__", dtype)), rank)
            for name, (dtype, rank) in dict(tensors or {}).items()
        }
        super().__init__(range=range, mask=mask, score=score, tensors=named)

    @staticmethod
    def _make(**recipe: Any) -> _core.ScoreFunction:
        return _core.score_function(
            recipe["range"], recipe["mask"], recipe["score"], recipe["tensors"]
        )


class Scoring(NamedTuple):
    """Applied in this order, after the scale. Any axis of size 1 broadcasts."""

    soft_cap: float = 0.0
    alibi_slopes: Tensor | None = None
    bias: Tensor | None = None
    function: ScoreFunction | None = None
    function_tensors: Sequence[Tensor] = ()
    mask: Tensor | None = None
    window: tuple[int, int] = (-1, -1)
    sinks: Tensor | None = None


class Scales(NamedTuple):
    """What the stored values of 8-bit tensors are multiplied by."""

    q: Tensor | None = None
    k: Tensor | None = None
    v: Tensor | None = None
