"""Attention over a pool of pages, and writing to it."""

from nereid import _core
from nereid._dispatch import operations
from nereid._handles import Resource
from nereid._interop import AnyTensor, Tensor
from nereid._rope import Rotary
from nereid._runtime import Runtime
from nereid._scoring import Scales, Scoring
from nereid._shapes import PagedShape


class PagedPlan(Resource[_core.PagedPlan]):
    """The workspace and the error flags of paged calls, on the current GPU.

    Calls that may overlap in time each need their own. Make it before a graph's capture, and keep
    it for as long as the graph.
    """

    def __init__(
        self, shape: PagedShape, *, runtime: Runtime | None = None, stream: int | None = None
    ) -> None:
        super().__init__(_core.PagedPlan(runtime, stream, shape))

    def check(self) -> None:
        """Raises if a kernel has met a length, page id or slot out of range. It never waits."""
        self._native.check()


def append(
    plan: PagedPlan,
    k: Tensor,
    v: Tensor,
    cache: tuple[Tensor, Tensor],
    slots: Tensor,
    *,
    scales: Scales | None = None,
    rotary: Rotary | None = None,
    q: Tensor | None = None,
    q_out: Tensor | None = None,
    config: dict[str, int] | None = None,
    stream: int | None = None,
) -> None:
    """Writes new tokens to their slots. A negative slot is padding.

    `rotary` rotates k on its way, and q in place or into `q_out`.
    """
    k_cache, v_cache = cache
    operations().append(
        k,
        v,
        k_cache,
        v_cache,
        slots,
        plan=plan,
        scales=scales,
        q=q,
        q_out=q_out,
        rotary=rotary,
        config=config,
        stream=stream,
    )


def paged_attention(
    plan: PagedPlan,
    q: AnyTensor,
    cache: tuple[Tensor, Tensor],
    block_table: Tensor,
    lengths: Tensor,
    *,
    out: AnyTensor | None = None,
    lse: Tensor | None = None,
    scale: float | None = None,
    scoring: Scoring | None = None,
    scales: Scales | None = None,
    query_offsets: Tensor | None = None,
    page_offsets: Tensor | None = None,
    causal: bool = True,
    tree_mask: Tensor | None = None,
    shared_prefixes: bool = False,
    batch_invariant: bool = False,
    max_queries: int = 0,
    config: dict[str, int] | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """Attention of q, [queries, heads, dim], over k and v, [pages, kv_heads, page_size, dim]."""
    k_cache, v_cache = cache
    result: AnyTensor = operations().paged_attention(
        q,
        k_cache,
        v_cache,
        block_table,
        lengths,
        plan=plan,
        stream=stream,
        out=out,
        lse=lse,
        scale=scale,
        scoring=scoring,
        scales=scales,
        query_offsets=query_offsets,
        page_offsets=page_offsets,
        causal=causal,
        tree_mask=tree_mask,
        shared_prefixes=shared_prefixes,
        batch_invariant=batch_invariant,
        max_queries=max_queries,
        config=config,
    )
    return result


def attention_step(
    plan: PagedPlan,
    q: AnyTensor,
    k: Tensor,
    v: Tensor,
    cache: tuple[Tensor, Tensor],
    block_table: Tensor,
    lengths: Tensor,
    *,
    slots: Tensor | None = None,
    rotary: Rotary | None = None,
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    norm_eps: float = 1e-6,
    out: AnyTensor | None = None,
    lse: Tensor | None = None,
    scale: float | None = None,
    scoring: Scoring | None = None,
    scales: Scales | None = None,
    query_offsets: Tensor | None = None,
    page_offsets: Tensor | None = None,
    causal: bool = True,
    tree_mask: Tensor | None = None,
    shared_prefixes: bool = False,
    batch_invariant: bool = False,
    max_queries: int = 0,
    config: dict[str, int] | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """Applies the norms and rotary to new tokens, writes k and v to the cache, and attends.

    q, k and v are [queries, heads, dim], and are only read. `lengths` includes them. Slots and
    positions that are left out follow from the block table and the lengths.
    """
    k_cache, v_cache = cache
    # The module finds keywords soonest in the order that it reads them.
    result: AnyTensor = operations().attention_step(
        q,
        k_cache,
        v_cache,
        block_table,
        lengths,
        plan=plan,
        stream=stream,
        out=out,
        lse=lse,
        scale=scale,
        scoring=scoring,
        scales=scales,
        query_offsets=query_offsets,
        page_offsets=page_offsets,
        causal=causal,
        tree_mask=tree_mask,
        shared_prefixes=shared_prefixes,
        batch_invariant=batch_invariant,
        max_queries=max_queries,
        config=config,
        k=k,
        v=v,
        slots=slots,
        q_norm=q_norm,
        k_norm=k_norm,
        norm_eps=norm_eps,
        rotary=rotary,
    )
    return result


def find_shared_prefixes(
    plan: PagedPlan,
    block_table: Tensor,
    lengths: Tensor,
    *,
    query_offsets: Tensor | None = None,
    page_offsets: Tensor | None = None,
    stream: int | None = None,
) -> None:
    """Finds the sequences that begin with the same pages. Call it once a step, for all layers."""
    operations().find_shared_prefixes(
        block_table,
        lengths,
        plan=plan,
        stream=stream,
        query_offsets=query_offsets,
        page_offsets=page_offsets,
    )
