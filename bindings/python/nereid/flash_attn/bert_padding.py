"""Drop-ins for FlashAttention's conversions between padded and packed batches.

They are plain torch, so they run on any device and have gradients.
"""

import torch
from torch import Tensor

from nereid._errors import InvalidArgument


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Rows that `indices` leaves out are 0."""
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put_((indices,), values)


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`, with 0 for padding."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *hidden_states.shape[1:])


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Packs the tokens of [batch, seqlen, ...] that either mask marks. It waits for the GPU.

    Returns them, their indices in the flattened batch, `cu_seqlens`, the longest length, and
    `seqused`, which counts only the tokens of `attention_mask`.
    """
    used = attention_mask.bool()
    kept = used if unused_mask is None else used | unused_mask.bool()
    return *_pack(hidden_states, kept, kept.sum(-1)), used.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """As `unpad_input` less `seqused`, where a row of the mask lists its sequences' lengths."""
    lengths = attention_mask_in_length
    kept = torch.arange(lengths.shape[-1], device=lengths.device) < lengths.sum(-1, keepdim=True)
    return _pack(hidden_states, kept, lengths[lengths != 0])


def _pack(padded: Tensor, kept: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    if kept.shape != padded.shape[:2]:
        raise InvalidArgument(
            f"the mask must be [batch, seqlen], {list(padded.shape[:2])}, not {list(kept.shape)}"
        )
    indices = kept.flatten().nonzero()[:, 0]
    lengths = torch.nn.functional.pad(lengths, (1, 0))
    offsets = lengths.cumsum(0, dtype=torch.int32)
    return index_first_axis(padded.flatten(0, 1), indices), indices, offsets, int(lengths.max())
