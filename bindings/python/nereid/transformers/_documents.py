"""Documents that are packed into one sequence, by `cu_seq_lens_q` and `_k` or by `position_ids`."""

from typing import Any

import torch
from transformers.utils import is_tracing

import nereid
from nereid.transformers._range_mask import Sizes


class Packing:
    """Goes with the mask of a row that may hold several documents, and saves layers their search.

    As under `flash_attention_2`, each token that has the lowest position begins a document.
    """

    def __init__(self, is_possible: torch.Tensor | None = None) -> None:
        self._is_possible = is_possible  # If only the device knows of padding or a past.
        self._first_layer: torch.nn.Module | None = None
        self._positions: torch.Tensor | None = None
        self._ranges: torch.Tensor | None = None

    def ranges(
        self, layer: torch.nn.Module, positions: torch.Tensor, keys: int
    ) -> torch.Tensor | None:
        """As `document_ranges`, or None if the row is known to be one document."""
        if is_tracing(positions):
            return _ranges_around(self._starts(positions), keys)
        # If the first layer comes again, the mask has outlived a pass, and perhaps its positions.
        if positions is not self._positions or layer is self._first_layer:
            starts = self._starts(positions)
            # The wait keeps a plain prompt on the plain kernel. A static cache has ranges anyway.
            is_plain = keys == len(starts) and not starts[1:].any()
            self._ranges = None if is_plain else _ranges_around(starts, keys)
            self._first_layer, self._positions = layer, positions
        return self._ranges

    def _starts(self, positions: torch.Tensor) -> torch.Tensor:
        starts = positions[0] == positions.min()
        return starts if self._is_possible is None else starts & self._is_possible.to(starts.device)


def packing_for(request: dict[str, Any]) -> Packing | None:
    """From a request for a mask. Only a batch of 1, with no padding and no past, can be packed."""
    queries, past = request["q_length"], request.get("q_offset", 0)
    if request["batch_size"] != 1 or queries < 2:
        return None
    is_possible = None
    if isinstance(past, torch.Tensor):  # As a static cache gives it.
        is_possible = past == 0
    elif past != 0:
        return None
    if (padding := request.get("attention_mask")) is not None:
        is_unpadded = padding[:1, :queries].bool().all()
        is_possible = is_unpadded if is_possible is None else is_possible & is_unpadded
    return Packing(is_possible)


def ranges_from_positions(
    layer: torch.nn.Module, positions: object, mask: object, sizes: Sizes, is_causal: bool
) -> torch.Tensor | None:
    batch, queries, keys = sizes
    if mask is None:
        packing = Packing() if batch == 1 and keys == queries > 1 else None
    else:  # A mask of the user's has none. It says all, and positions may repeat, as in a tree.
        packing = getattr(mask, "packing", None)
    if packing is None or not isinstance(positions, torch.Tensor):
        return None
    is_self_attention = keys == queries or (is_causal and keys > queries)
    # Other shapes are coordinates, such as an image's, which repeat within a document.
    if positions.shape != (1, queries) or not is_self_attention:
        return None
    return packing.ranges(layer, positions, keys)


def _ranges_around(starts: torch.Tensor, keys: int) -> torch.Tensor:
    document = starts.cumsum(0)
    begin = torch.searchsorted(document, document)
    end = torch.searchsorted(document, document, right=True)
    # A static cache has more keys than the row has tokens.
    return torch.stack([begin, end.where(end < starts.shape[0], keys)], -1).int()[None, None]


def document_ranges(
    query_offsets: torch.Tensor | None,
    key_offsets: torch.Tensor | None,
    sizes: Sizes,
    device: torch.device,
) -> torch.Tensor:
    """The keys of each query's own document, as int32 [1, 1, queries, 2]."""
    batch, queries, keys = sizes
    if query_offsets is None or key_offsets is None:
        raise nereid.InvalidArgument("cu_seq_lens_q and cu_seq_lens_k must be given together")
    if batch != 1 or queries != keys:
        raise nereid.Unsupported(
            "cu_seq_lens_q and cu_seq_lens_k need a batch of 1 with as many keys as queries, "
            f"not {batch} with {keys} keys and {queries} queries"
        )
    offsets, others = (torch.as_tensor(each).to(device) for each in (query_offsets, key_offsets))
    _check(offsets, others, queries)
    after = torch.bucketize(torch.arange(queries, device=device), offsets, right=True)
    return torch.stack([offsets[after - 1], offsets[after]], -1).int()[None, None]


def _check(offsets: torch.Tensor, others: torch.Tensor, tokens: int) -> None:
    rule = "cu_seq_lens_q and cu_seq_lens_k must be equal, and rise from 0 to the count of tokens"
    if offsets.ndim != 1 or offsets.shape != others.shape or offsets.shape[0] < 2:
        raise nereid.InvalidArgument(rule)
    is_valid = (offsets == others).all() & (offsets.diff() >= 0).all()
    is_valid &= (offsets[0] == 0) & (offsets[-1] == tokens)
    if is_tracing(offsets):
        torch._assert_async(is_valid, rule)
    elif not is_valid:
        raise nereid.InvalidArgument(rule)
