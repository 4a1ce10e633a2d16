"""A mask that Nereid reads as a range of keys for each query, and all other code as usual."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

Sizes = tuple[int, int, int]  # Batch, queries and keys.

# What can be asked without building the mask. torch.compile asks all this of its inputs.
_PROPERTIES = """
    _base _version device dtype grad grad_dtype grad_fn is_cpu is_cuda is_leaf is_meta is_mkldnn
    is_nested is_quantized is_sparse layout names ndim requires_grad shape
"""
_METHODS = """
    _is_view data_ptr dim is_complex is_conj is_contiguous is_floating_point is_inference is_neg
    ndimension numel size storage_offset stride untyped_storage
"""
_METADATA = (
    *(getattr(torch.Tensor, n).__get__ for n in _PROPERTIES.split() if hasattr(torch.Tensor, n)),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
)


class Visible(NamedTuple):
    """The keys that queries see. All the conditions that are given hold together."""

    causal: bool = False  # Aligned bottom-right.
    ranges: torch.Tensor | None = None  # int32 [batch, 1, queries, 2]: the begin and the end.
    kept: torch.Tensor | None = None  # Boolean [batch, 1, queries or 1, keys], for holes.


class RangeMask(torch.Tensor):
    """Eager attention's additive mask, [batch, 1, queries, keys], built only if something reads it.

    A mask passes through the model's code on its way to attention, and that code may slice it, add
    to it, or apply it itself. So no shorter form can travel in its place, not even None.
    """

    sizes: Sizes
    visible: Visible
    built: torch.Tensor | None  # Once it exists it is the mask, as it may have been written.
    packing: object  # For _documents.py.

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func is torch.Tensor.to and isinstance(args[0], RangeMask) and args[0].built is None:
            return args[0]._moved(*args[1:], **kwargs)
        args, kwargs = tree_map_only(RangeMask, RangeMask.build, (args, kwargs))
        return func(*args, **kwargs)

    def is_described_for(self, sizes: Sizes) -> bool:
        """Whether `visible` can stand for the mask, in attention of these sizes."""
        causal, ranges, _ = self.visible
        return self.built is None and (self.sizes == sizes or (ranges is None and not causal))

    def build(self) -> torch.Tensor:
        if self.built is None:
            self.built = _additive(self.sizes, self.visible, self.dtype, self.device)
        return self.built

    def _moved(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """A device map moves the arguments of every layer, which should not build the mask."""
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if target.dtype != self.dtype or kwargs.get("copy"):
            return self.build().to(*args, **kwargs)
        if target.device == self.device:
            return self
        visible = tree_map_only(torch.Tensor, lambda each: each.to(target.device), self.visible)
        moved = range_mask(self.sizes, visible, self.dtype, target.device)
        moved.packing = self.packing  # type: ignore[attr-defined]
        return moved


def range_mask(
    sizes: Sizes, visible: Visible, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    batch, queries, keys = sizes
    # Code that reads the memory behind torch's back gets NaN, and not a mask that hides nothing.
    blank = torch.full((), torch.nan, dtype=dtype, device=device).expand(batch, 1, queries, keys)
    if type(blank) is not torch.Tensor:  # A tracer's own tensors cannot change their class.
        return _additive(sizes, visible, dtype, device)
    mask = blank.as_subclass(RangeMask)
    mask.sizes, mask.visible, mask.built = sizes, visible, None
    return mask


def _additive(
    sizes: Sizes, visible: Visible, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    batch, queries, keys = sizes
    causal, ranges, kept = visible
    mask = torch.zeros(batch, 1, queries, keys, dtype=dtype, device=device)
    key, lowest = torch.arange(keys, device=device), torch.finfo(dtype).min
    if causal:
        mask.masked_fill_(key > torch.arange(keys - queries, keys, device=device)[:, None], lowest)
    if ranges is not None:
        mask.masked_fill_((key < ranges[..., :1]) | (key >= ranges[..., 1:]), lowest)
    if kept is not None:
        mask.masked_fill_(~kept, lowest)
    return mask
