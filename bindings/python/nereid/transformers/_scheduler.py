"""Has the scheduler of continuous batching treat Nereid as it treats FlashAttention.

It knows implementations only by name, and has no hook for another. So its own functions are
wrapped, with no change for a model that has not selected Nereid.
"""

import functools
from collections.abc import Callable
from typing import Any

from transformers import AttentionInterface
from transformers.generation.continuous_batching import cache, continuous_api, initialization

from nereid.transformers._batching_trial import require_batchable
from nereid.transformers._selection import NAME, PAGED_NAME, is_selected

Function = Callable[..., Any]


def install() -> None:
    _wrap(continuous_api.ContinuousBatchingManager, "switch_to_cb_friendly_attn", _keeping_nereid)
    # These choose CUDA graphs and asynchronous batching, and set no memory aside for masks.
    for module in (cache, initialization):
        _wrap(module, "is_flash_attention_requested", _counting_nereid)
    for name in ("ensure_decode_fast_path_is_available", "ensure_block_table_is_available"):
        _wrap(initialization, name, _keeping_the_block_table)


def _wrap(owner: object, name: str, wrapper: Function) -> None:
    """Not every version of transformers has every name."""
    if (stock := getattr(owner, name, None)) is None:
        return

    @functools.wraps(stock)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, wrapped)


def _keeping_nereid(stock: Function, manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """The scheduler would switch to FlashAttention wherever that is installed."""
    if not is_selected(model.config):
        stock(manager, model, *args, **kwargs)
        return
    if getattr(manager, "model", None) is not model:  # A manager that is used again has tried it.
        require_batchable(model.eval())
    if model.config._attn_implementation == NAME and "paged|sdpa" in AttentionInterface():
        model.set_attn_implementation(PAGED_NAME)  # The model makes no mask under this name.
        manager._original_attn_impl = NAME


def _counting_nereid(stock: Function, config: Any = None, *args: Any, **kwargs: Any) -> Any:
    return is_selected(config) or stock(config, *args, **kwargs)


def _keeping_the_block_table(stock: Function, config: Any, *args: Any, **kwargs: Any) -> None:
    if not is_selected(config):
        stock(config, *args, **kwargs)
