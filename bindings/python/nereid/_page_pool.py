"""A paged cache and its bookkeeping, for engines that have none."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple

from nereid import _core
from nereid._interop import AnyTensor, Tensor, is_torch
from nereid._runtime import Runtime
from nereid._shapes import PagedShape


class PagedBatch(NamedTuple):
    """What `append` and `paged_attention` take for one step. The next step overwrites them."""

    positions: Tensor
    slots: Tensor
    lengths: Tensor
    query_offsets: Tensor
    page_offsets: Tensor
    block_table: Tensor


class _Size(NamedTuple):
    layers: int
    pages: int
    max_length: int
    max_batch: int
    max_tokens: int
    sliding_window: int | None


class PagePool(Generic[AnyTensor]):
    """Owns the keys and values of every layer, and hands out their pages.

    Its tensors are views made by `from_dlpack`, such as `torch.from_dlpack`, and keep it alive. It
    works on the stream that is current when it is made. With `sliding_window`, the most keys that a
    query sees with its own, it frees the pages before those.
    """

    def __init__(
        self,
        shape: PagedShape,
        from_dlpack: Callable[..., AnyTensor],
        *,
        layers: int = 1,
        pages: int,
        max_length: int,
        max_batch: int,
        max_tokens: int,
        sliding_window: int | None = None,
        runtime: Runtime | None = None,
        stream: int | None = None,
    ) -> None:
        size = _Size(
            layers=layers,
            pages=pages,
            max_length=max_length,
            max_batch=max_batch,
            max_tokens=max_tokens,
            sliding_window=sliding_window,
        )
        self._pool = _core.PagePool(runtime, stream, shape, size)
        self._from_dlpack = from_dlpack
        caches = map(self._pool.cache, range(layers))
        self._caches = [(from_dlpack(k), from_dlpack(v)) for k, v in caches]
        self._cache_views = tuple(view for cache in self._caches for view in cache)
        self._is_torch = is_torch(self._caches[0][0])
        # The views whose memory `extend` writes. It copies pages only once there are forks.
        self._last_step: tuple[Tensor, ...] = ()
        self._padded: dict[tuple[int, int], PagedBatch] = {}
        self._lasting_views: list[Tensor] = []
        self._has_forked = False

    def cache(self, layer: int) -> tuple[AnyTensor, AnyTensor]:
        return self._caches[layer]

    def allocate(self) -> int:
        """An empty sequence."""
        return self._pool.allocate()

    def fork(self, parent: int) -> int:
        """A sequence with the same tokens, in the same pages until either writes."""
        if not self._has_forked:
            self._has_forked = True
            self._lasting_views += self._cache_views
        return self._pool.fork(parent)

    def truncate(self, sequence: int, length: int) -> None:
        self._pool.truncate(sequence, length)

    def keep_branches(self, branches: Mapping[int, tuple[int, Sequence[int]]]) -> None:
        """For each sequence, takes `(drafts, accepted)`: of its newest `drafts` tokens, it keeps
        those with the rising indices `accepted`, and moves them together in all layers."""
        self._refuse_trace()
        self._pool.keep_branches([(sequence, *branch) for sequence, branch in branches.items()])
        if self._is_torch:
            _core.move_versions(self._cache_views)

    def free(self, sequence: int) -> None:
        self._pool.free(sequence)

    def extend(self, batch: Mapping[int, int]) -> PagedBatch:
        """Begins a step, in which each of these sequences grows by so many tokens."""
        self._refuse_trace()
        step = PagedBatch(*map(self._from_dlpack, self._pool.extend(list(batch.items()))))
        if self._is_torch:
            _core.move_versions((*self._last_step, *self._lasting_views))
            self._last_step = step
        return step

    def padded_batch(self, sequences: int, tokens: int) -> PagedBatch:
        """The tensors of every step up to this size, for a graph."""
        if (sequences, tokens) not in self._padded:
            padded = PagedBatch(*map(self._from_dlpack, self._pool.padded_batch(sequences, tokens)))
            self._padded[sequences, tokens] = padded
            self._lasting_views += padded
        return self._padded[sequences, tokens]

    def length(self, sequence: int) -> int:
        return self._pool.length(sequence)

    def free_pages(self) -> int:
        return self._pool.free_pages()

    def pages_needed(self, batch: Mapping[int, int]) -> int:
        return self._pool.pages_needed(list(batch.items()))

    def _refuse_trace(self) -> None:
        if self._is_torch and _core.is_torch_watching():
            from nereid._torch.refusals import refuse_pool_in_trace

            refuse_pool_in_trace()
