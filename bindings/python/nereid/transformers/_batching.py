"""Attention for a step of continuous batching, as in `generate_batch`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import nereid
from nereid.transformers._selection import PAGED_NAME

# What the scheduler passes to the model, and the model hands down to attention.
ARGUMENTS = frozenset(
    {
        "block_table",
        "cache",
        "k_cache",
        "logits_indices",
        "logits_processor_args",
        "max_seqlen_k",
        "max_seqlen_q",
        "read_index",
        "v_cache",
        "write_index",
    }
)

_plans = WeakIdKeyDictionary()


class _Keys(NamedTuple):
    """With a block table, k and v are the step's new tokens. Otherwise they are all its keys."""

    k: Tensor
    v: Tensor
    offsets: Tensor
    window: int | None
    max_queries: int
    block_table: Tensor | None = None
    pools: tuple[Tensor, ...] = ()  # [pages, page_size, kv_heads, head_dim]


def is_step(module: torch.nn.Module, arguments: dict[str, Any]) -> bool:
    if "write_index" in arguments:
        return True
    # With neither the step nor a mask, its sequences would see one another.
    if getattr(getattr(module, "config", None), "_attn_implementation", None) == PAGED_NAME:
        raise nereid.Unsupported(f"{type(module).__name__} passes attention no paged cache")
    return False


def require_plain_causal(module: torch.nn.Module, is_causal: bool, **unserved: object) -> None:
    layer = type(module).__name__
    for name, given in unserved.items():
        if given is not None:
            raise nereid.Unsupported(f"{layer} passes {name!r}, which a paged step cannot apply")
    if not is_causal:
        raise nereid.Unsupported(f"{layer} is not causal, as continuous batching needs")


@torch.compiler.disable  # type: ignore[untyped-decorator]  # It makes plans.
def attend(
    module: torch.nn.Module,
    qkv: tuple[Tensor, Tensor, Tensor],
    *,
    query_offsets: Any,
    key_offsets: Any,
    scale: float | None,
    scoring: nereid.Scoring,
    arguments: dict[str, Any],
) -> Tensor:
    """Takes [1, heads, tokens, dim], and gives [1, tokens, heads, dim]. Padding gets 0."""
    q, k, v = (each[0].transpose(0, 1) for each in qkv)
    if "cache" in arguments:
        keys = _from_cache(module, k, v, key_offsets, arguments)
    else:
        keys = _from_layer(module, k, v, key_offsets, arguments)
    if keys.window:
        scoring = scoring._replace(window=(keys.window - 1, -1))
    options: dict[str, Any] = {"scale": scale, "scoring": scoring, "query_offsets": query_offsets}
    if keys.block_table is None:
        out = nereid.flash_attention(
            q, keys.k, keys.v, causal=True, key_offsets=keys.offsets, **options
        )
        return out[None]
    k_pool, v_pool = (each.transpose(1, 2) for each in keys.pools)
    out = nereid.attention_step(
        _plan(query_offsets, q, k_pool),
        q,
        keys.k,
        keys.v,
        (k_pool, v_pool),
        block_table=keys.block_table,
        lengths=keys.offsets.diff(),
        max_queries=keys.max_queries,
        **options,
    )
    return out[None]


def _from_layer(
    module: torch.nn.Module, k: Tensor, v: Tensor, offsets: Any, arguments: dict[str, Any]
) -> _Keys:
    """In later versions of transformers, the layer has gathered its keys or found its pages."""
    if not isinstance(offsets, Tensor):
        raise nereid.Unsupported(f"{type(module).__name__} has not updated the paged cache")
    keys = _Keys(
        k, v, offsets, window=arguments.get("sliding_window"), max_queries=arguments["max_length_q"]
    )
    if arguments["block_table"] is None:
        return keys
    table, k_pool, v_pool = arguments["block_table"], arguments["k_cache"], arguments["v_cache"]
    if v_pool.data_ptr() == k_pool[1].data_ptr():
        # Pages of k and v alternate, and only even ids are used. Views that overlap are refused.
        table, k_pool, v_pool = table // 2, k_pool[::2], v_pool[::2]
    return keys._replace(block_table=table, pools=(k_pool, v_pool))


def _from_cache(
    module: Any, k: Tensor, v: Tensor, offsets: Any, arguments: dict[str, Any]
) -> _Keys:
    cache, layer, longest = arguments["cache"], module.layer_idx, arguments["max_seqlen_k"]
    group, place = cache.layer_index_to_group_indices[layer]
    pools = cache.key_cache[place], cache.value_cache[place]
    if not k.shape[1:] == v.shape[1:] == pools[0].shape[1:]:
        raise nereid.Unsupported(
            f"{type(module).__name__} has keys of {list(k.shape[1:])} and values of "
            f"{list(v.shape[1:])}, but transformers' paged cache holds {list(pools[0].shape[1:])}"
        )
    window = cache.sliding_windows[layer]  # 1 stands for none.
    if isinstance(offsets, dict):
        kind = "full_attention" if window == 1 else "sliding_attention"
        offsets, longest = offsets[kind], longest[kind]
    max_queries = arguments["max_seqlen_q"]
    read, written = arguments["read_index"], arguments["write_index"]
    if window > 1:
        # Its cache is a ring, in which a step's tokens may overwrite keys that the step needs.
        k, v = cache.update(k.transpose(0, 1)[None], v.transpose(0, 1)[None], layer, read, written)
        return _Keys(k, v, offsets, window=window, max_queries=max_queries)
    if arguments["block_table"] is not None:
        table = arguments["block_table"][group]
    else:
        slots = read[group] if len(read[group]) else written[group]  # No sequence has a past.
        table = _block_table(slots, offsets, longest, cache.block_size)
    pages = tuple(each.unflatten(0, (-1, cache.block_size)) for each in pools)
    return _Keys(
        k, v, offsets, window=None, max_queries=max_queries, block_table=table, pools=pages
    )


def _block_table(slots: Tensor, offsets: Tensor, longest: int, page_size: int) -> Tensor:
    """A batch with prefill comes with no table, but with the slot of every key."""
    first_keys = offsets[:-1, None] + torch.arange(0, longest, page_size, device=slots.device)
    return slots[first_keys.clamp(max=len(slots) - 1)] // page_size


def _plan(query_offsets: Tensor, q: Tensor, pool: Tensor) -> nereid.PagedPlan:
    """It lives as long as the scheduler's input buffer, and so as the graphs that use it.

    The scheduler runs every step once before it captures it, so none is made in a capture.
    """
    _, kv_heads, page_size, head_dim = pool.shape
    shape = nereid.PagedShape(
        dtype=q.dtype, q_heads=q.shape[1], kv_heads=kv_heads, head_dim=head_dim, page_size=page_size
    )
    plans: dict[nereid.PagedShape, nereid.PagedPlan] = _plans.setdefault(
        query_offsets.untyped_storage(), {}
    )
    if shape not in plans:
        plans[shape] = nereid.PagedPlan(shape)
    return plans[shape]
