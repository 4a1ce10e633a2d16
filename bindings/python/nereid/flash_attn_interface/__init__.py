"""Drop-ins for FlashAttention 3's interface.

`num_splits=1` or `deterministic=True` makes a sequence's bits independent of the rest of its batch.
Other counts leave split-KV to the kernels. They also schedule their own work, so `pack_gqa`,
`sm_margin`, `scheduler_metadata` and `max_seqlen_k` change nothing.
"""

from nereid.flash_attn_interface._combine import flash_attn_combine
from nereid.flash_attn_interface._contiguous import (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
)
from nereid.flash_attn_interface._kv_cache import flash_attn_with_kvcache, get_scheduler_metadata

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]
