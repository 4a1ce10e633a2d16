"""One attention layer: its kernels, and its call."""

from collections.abc import Sequence
from typing import Any

import torch
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.forward_context import get_forward_context
from vllm.v1.attention.backend import AttentionImpl, AttentionType

import nereid
from nereid.vllm._metadata import NereidMetadata
from nereid.vllm._refusals import check_engine, refuse_any

FP8_CACHES = ("fp8", "fp8_e4m3")


class NereidAttention(AttentionImpl):
    supports_dcp = False

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: Sequence[float] | torch.Tensor | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: torch.Tensor | None = None,
        **others: object,
    ) -> None:
        config = get_current_vllm_config()
        check_engine(config)
        # vLLM makes a model's layers with its dtype as torch's default.
        self.dtype = torch.get_default_dtype()
        self.is_fp8 = kv_cache_dtype in FP8_CACHES
        cache_dtypes = ["auto", str(self.dtype).removeprefix("torch.")]
        cache_dtypes += FP8_CACHES if self.dtype.itemsize == 2 else []
        refuse_any(
            {f"the layer argument {name}": value is not None for name, value in others.items()}
            | {f"a {kv_cache_dtype} cache under {self.dtype}": kv_cache_dtype not in cache_dtypes}
            | {f"heads of {head_size} in float32": self.dtype.itemsize == 4 and head_size > 256}
        )

        self.num_heads = num_heads
        self.num_kv_heads = num_kv_heads or num_heads
        self.head_size = head_size
        self.scale = float(scale)
        self.kv_cache_dtype = kv_cache_dtype
        self.attn_type = attn_type
        self.kv_sharing_target_layer_name = kv_sharing_target_layer_name
        self.batch_invariant = bool(envs.VLLM_BATCH_INVARIANT)
        self.is_encoder = attn_type in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        # A drafter has a config of its own, which the metadata builder may not be given.
        self.may_be_non_causal = config.attention_config.use_non_causal

        if alibi_slopes is not None:
            device = config.device_config.device
            alibi_slopes = torch.as_tensor(alibi_slopes, dtype=torch.float32, device=device)
        reach = -1 if sliding_window is None else sliding_window - 1
        # Some models look for these four, and take a kernel of their own where they find none.
        self.sliding_window = reach, reach
        self.logits_soft_cap = float(logits_soft_cap or 0)
        self.alibi_slopes = alibi_slopes
        self.sinks = sinks
        self.scoring = nereid.Scoring(
            soft_cap=self.logits_soft_cap,
            alibi_slopes=alibi_slopes,
            window=self.sliding_window,
            sinks=sinks,
        )
        self.sees_prefixes = sliding_window is None
        self.append_plan: nereid.PagedPlan | None = None
        if self.is_encoder:
            self._prepare(nereid.FlashShape(**self._shape_fields(), packed=True), config)

    def _shape_fields(self) -> dict[str, Any]:
        return {
            "dtype": self.dtype,
            "q_heads": self.num_heads,
            "kv_heads": self.num_kv_heads,
            "head_dim": self.head_size,
            "scale": self.scale,
            "scoring": self.scoring,
            "batch_invariant": self.batch_invariant,
        }

    @staticmethod
    def _prepare(shape: nereid.FlashShape | nereid.StepShape, config: VllmConfig) -> None:
        # Chunked local attention cuts requests up, so only the tokens bound a batch's sequences.
        nereid.prepare(
            shape,
            max_batch=config.scheduler_config.max_num_batched_tokens,
            max_length=config.model_config.max_model_len,
        )

    def prepare_paged(
        self, config: VllmConfig, *, page_size: int, causal: bool, shared_prefixes: bool
    ) -> nereid.PagedShape:
        """Loads every kernel that the layer can need over such a cache, and gives their shape."""
        shape = nereid.PagedShape(
            **self._shape_fields(),
            page_size=page_size,
            kv_dtype=torch.float8_e4m3fn if self.is_fp8 else self.dtype,
            ragged=True,
            causal=causal,
            shared_prefixes=shared_prefixes,
        )
        self._prepare(nereid.StepShape(shape), config)
        return shape

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor | None,
        value: torch.Tensor | None,
        kv_cache: torch.Tensor,
        attn_metadata: NereidMetadata | None,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if output_scale is not None or output_block_scale is not None:
            refuse_any({"fused quantisation of the output": True})
        batch = attn_metadata
        if batch is None:  # vLLM is measuring memory, or capturing the graphs around attention.
            return output.zero_()

        tokens = batch.num_actual_tokens
        q, out = _first(tokens, query), _first(tokens, output)
        options: dict[str, Any] = {
            "out": out,
            "scale": self.scale,
            "scoring": self.scoring,
            "query_offsets": batch.query_start_loc,
            "batch_invariant": self.batch_invariant,
        }
        if self.is_encoder:
            assert key is not None and value is not None
            k, v = _first(tokens, key), _first(tokens, value)
            nereid.flash_attention(q, k, v, key_offsets=batch.query_start_loc, **options)
            return output

        assert batch.plan is not None
        options["scales"] = self._scales(layer)
        options["causal"] = batch.causal
        options["max_queries"] = batch.max_queries
        options["shared_prefixes"] = self.sees_prefixes and batch.find_shared_prefixes(self)
        pages = self._halves(kv_cache), batch.block_table, batch.seq_lens

        if key is not None and value is not None and self.kv_sharing_target_layer_name is None:
            if self.attn_type == AttentionType.ENCODER_DECODER:
                # These are the encoder's tokens, so there is not one for each query.
                self.do_kv_cache_update(layer, key, value, kv_cache, batch.slot_mapping)
            # Drafters and graphs keep the context's slots current, but not always the metadata's.
            elif (slots := get_forward_context().slot_mapping.get(layer.layer_name)) is not None:
                k, v, slots = _first(tokens, key), _first(tokens, value), _first(tokens, slots)
                nereid.attention_step(batch.plan, q, k, v, *pages, slots=slots, **options)
                return output
        nereid.paged_attention(batch.plan, q, *pages, **options)
        return output

    def do_kv_cache_update(
        self,
        layer: Any,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        """Writes tokens that have no queries. Some drafters call this themselves."""
        assert self.append_plan is not None
        k, v = _first(len(slot_mapping), key), _first(len(slot_mapping), value)
        cache = self._halves(kv_cache)
        nereid.append(self.append_plan, k, v, cache, slot_mapping, scales=self._scales(layer))

    def _halves(self, kv_cache: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """K and V of [pages, kv_heads, page_size, 2 * head_dim], in which fp8 is kept as bytes."""
        k, v = (kv_cache.view(torch.float8_e4m3fn) if self.is_fp8 else kv_cache).chunk(2, -1)
        return k, v

    def _scales(self, layer: Any) -> nereid.Scales | None:
        if not self.is_fp8:
            return None
        return nereid.Scales(k=layer._k_scale.view(-1), v=layer._v_scale.view(-1))


def _first(rows: int, tensor: torch.Tensor) -> torch.Tensor:
    """Drops a graph's padding. Slicing takes microseconds, so it is skipped where there is none."""
    return tensor if tensor.shape[0] == rows else tensor[:rows]
