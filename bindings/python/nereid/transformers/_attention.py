"""transformers' attention interface. Each argument is applied, known not to matter, or refused."""

from typing import Any

import torch

import nereid
from nereid._errors import no_dropout
from nereid.transformers import _batching, _batching_trial
from nereid.transformers._documents import document_ranges, ranges_from_positions
from nereid.transformers._range_mask import RangeMask, Sizes

# Models hand their own keyword arguments down to attention. These say nothing about its result.
_BYSTANDERS = frozenset(
    {
        # The mask already says what FlashAttention needs these for.
        "max_length_k",
        "max_length_q",
        "sliding_window",
        # Nereid's results never vary.
        "deterministic",
        # For other parts of the model.
        "cache_position",
        "labels",
        "logits_to_keep",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "return_dict",
        "seq_idx",
        "shift_labels",
        "token_type_ids",
        "use_cache",
    }
)

_KEY_RANGES = nereid.ScoreFunction(
    range="return {ranges(batch, 0, query, 0), ranges(batch, 0, query, 1)};",
    tensors={"ranges": ("i32", 4)},
)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    *,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    is_causal: bool | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    indices: torch.Tensor | None = None,
    cu_seq_lens_q: torch.Tensor | None = None,
    cu_seq_lens_k: torch.Tensor | None = None,
    position_ids: torch.Tensor | None = None,
    output_attentions: bool | None = False,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, tokens, dim], and gives [batch, tokens, heads, dim]."""
    if dropout and module.training:
        raise no_dropout(dropout)
    if output_attentions:
        raise nereid.Unsupported("Nereid never forms the attention weights, so cannot output them")
    if trial := others.get(_batching_trial.ARGUMENT):
        return trial.attend(module, query, key, value), None
    is_step = _batching.is_step(module, others) and cu_seq_lens_q is not None
    for name, given in others.items():
        is_known = name in _BYSTANDERS or (is_step and name in _batching.ARGUMENTS)
        if given is not None and not is_known:
            raise nereid.Unsupported(
                f"{type(module).__name__} passes {name!r} to attention, which Nereid does not know"
            )
    shape = query.shape
    if len(shape) != 4:
        raise nereid.Unsupported(f"{type(module).__name__} passes {len(shape)}-D queries, not 4-D")
    if not query.dtype == key.dtype == value.dtype:  # As under autocast.
        dtype = min(query.dtype, key.dtype, value.dtype, key=lambda each: each.itemsize)
        query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if is_causal is None:
        is_causal = bool(getattr(module, "is_causal", False))

    if is_step:
        _batching.require_plain_causal(
            module,
            is_causal,
            attention_mask=attention_mask,
            position_bias=position_bias,
            indices=indices,
        )
        scoring = nereid.Scoring(soft_cap=softcap or 0.0, sinks=s_aux)
        out = _batching.attend(
            module,
            (query, key, value),
            query_offsets=cu_seq_lens_q,
            key_offsets=cu_seq_lens_k,
            scale=scaling,
            scoring=scoring,
            arguments=others,
        )
        return out, None

    sizes = shape[0], shape[2], key.shape[2]
    ranges = kept = bias = documents = None
    if attention_mask is None:  # The model asked for none, so the layer decides, as under SDPA.
        causal = bool(is_causal)
    elif isinstance(attention_mask, RangeMask) and attention_mask.is_described_for(sizes):
        causal, ranges, kept = attention_mask.visible
    else:
        kept, bias = _kept_or_bias(attention_mask)
        causal = False
    if position_bias is not None:
        bias = _with_four_axes(position_bias if bias is None else position_bias + bias)
    if indices is not None:
        chosen = _chosen_keys(indices, sizes)
        kept = chosen if kept is None else kept & chosen
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        documents = document_ranges(cu_seq_lens_q, cu_seq_lens_k, sizes, query.device)
    else:
        documents = ranges_from_positions(module, position_ids, attention_mask, sizes, is_causal)
    if documents is not None:
        ranges = documents if ranges is None else ranges.clamp(*documents.split(1, -1))

    scoring = nereid.Scoring(
        soft_cap=softcap or 0.0,
        bias=bias,
        function=None if ranges is None else _KEY_RANGES,
        function_tensors=() if ranges is None else (ranges,),
        mask=kept,
        sinks=s_aux,
    )
    out = nereid.flash_attention(
        query, key, value, causal=causal, scale=scaling, scoring=scoring, heads_first=True
    )
    return out.transpose(1, 2).contiguous(), None


def _chosen_keys(indices: torch.Tensor, sizes: Sizes) -> torch.Tensor:
    """Sparse attention lists each query's keys. An index outside them is padding."""
    batch, queries, keys = sizes
    if indices.shape[:-1] != (batch, queries) or indices.is_floating_point():
        raise nereid.Unsupported(
            f"'indices' must be integers, [{batch}, {queries}, count], not {list(indices.shape)}"
        )
    columns = torch.where((indices >= 0) & (indices < keys), indices, keys).long()
    chosen = indices.new_zeros(batch, queries, keys + 1, dtype=torch.bool).scatter(
        -1, columns, True
    )
    return chosen[:, None, :, :keys]


def _kept_or_bias(mask: object) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    if not isinstance(mask, torch.Tensor):
        raise nereid.Unsupported(f"the attention mask is a {type(mask).__name__}, not a tensor")
    mask = _with_four_axes(mask.build() if isinstance(mask, RangeMask) else mask)
    if mask.dtype == torch.bool:
        return mask, None
    if not mask.is_floating_point():
        raise nereid.Unsupported(
            f"an attention mask of {mask.dtype} could mean two things: give a boolean one of the "
            "keys to keep, or a floating-point one to add to the scores"
        )
    return None, mask.float() if mask.dtype == torch.float64 else mask


def _with_four_axes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.ndim >= 4 else tensor[(None,) * (4 - tensor.ndim)]
