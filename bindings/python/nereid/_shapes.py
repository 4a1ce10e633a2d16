"""What kernels are specialised on. A dtype is torch's or NumPy's, or a name such as "bf16"."""

from dataclasses import dataclass
from typing import NamedTuple

from nereid._scoring import Scoring


@dataclass(frozen=True, kw_only=True)
class RopeShape:
    dtype: object
    q_heads: int
    k_heads: int = 0
    head_dim: int
    rotary_dim: int = 0
    interleaved: bool = False
    position_axes: int = 1
    table_dtype: object = None
    out_of_place: bool = False


@dataclass(frozen=True, kw_only=True)
class _AttentionShape:
    dtype: object
    q_heads: int
    kv_heads: int
    head_dim: int
    value_dim: int = 0
    scale: float | None = None
    scoring: Scoring | None = None
    strided: bool = False
    batch_invariant: bool = False


@dataclass(frozen=True, kw_only=True)
class FlashShape(_AttentionShape):
    causal: bool = False
    packed: bool = False


@dataclass(frozen=True, kw_only=True)
class PagedShape(_AttentionShape):
    page_size: int = 16
    kv_dtype: object = None
    shared_prefixes: bool = False
    ragged: bool = False
    causal: bool = True
    tree_mask: bool = False


@dataclass(frozen=True)
class RotaryAppendShape:
    paged: PagedShape
    rotary: RopeShape


@dataclass(frozen=True)
class StepShape:
    paged: PagedShape
    rotary: RopeShape | None = None
    q_norm: bool = False
    k_norm: bool = False


@dataclass(frozen=True, kw_only=True)
class MergeShape:
    dtype: object
    dim: int
    result_dtype: object = None


class PackedFormat(NamedTuple):
    """How one layer's weights are packed. `pack_weights` chooses it."""

    inputs: int
    outputs: int
    bits: int
    groups: int
    group_size: int
    depth: int
    reordered: int
    common_zero: int
    zero_offset: int


@dataclass(frozen=True, kw_only=True)
class LinearShape:
    dtype: object
    format: PackedFormat
    strided: bool = False


Shape = (
    RopeShape | FlashShape | PagedShape | RotaryAppendShape | StepShape | MergeShape | LinearShape
)
