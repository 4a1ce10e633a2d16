"""Rotary position embedding."""

from collections.abc import Sequence
from typing import NamedTuple

from nereid._dispatch import operations
from nereid._frequencies import RopeFrequencies
from nereid._interop import Tensor
from nereid._runtime import Runtime


class Rotary(NamedTuple):
    """How heads are rotated. The angles come from `base`, or `frequencies`, or `cos` and `sin`."""

    positions: Tensor | None = None
    base: float | None = None
    frequencies: RopeFrequencies | None = None
    cos: Tensor | None = None
    sin: Tensor | None = None
    rotary_dim: int = 0
    interleaved: bool = False
    sections: Sequence[int] = ()
    interleaved_sections: bool = False
    inverse: bool = False


def rope(
    q: Tensor,
    k: Tensor | None,
    rotary: Rotary,
    *,
    q_out: Tensor | None = None,
    k_out: Tensor | None = None,
    heads_first: bool = False,
    config: dict[str, int] | None = None,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> None:
    """Rotates q and k, [batch, tokens, heads, head_dim], in place or into `q_out` and `k_out`."""
    operations().rope(
        q,
        k,
        runtime=runtime,
        stream=stream,
        q_out=q_out,
        k_out=k_out,
        heads_first=heads_first,
        rotary=rotary,
        config=config,
    )


def triton_rotate_half_(
    qk: Tensor, position_ids: Tensor, config: dict[str, int] | None = None
) -> None:
    """GPTQ-for-LLaMa's kernel: rotates qk, [batch, seq, 2, heads, head_dim], in place."""
    operations().stacked_rope(qk, position_ids, config)
