"""What the backend tells vLLM that it serves. vLLM refuses the rest, by name."""

from typing import Any

import torch
from vllm.platforms.interface import DeviceCapability
from vllm.v1.attention.backend import AttentionBackend, AttentionType, MultipleOf

from nereid.vllm._attention import FP8_CACHES, NereidAttention
from nereid.vllm._metadata import NereidMetadataBuilder


class NereidBackend(AttentionBackend):
    supported_dtypes = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes = ["auto", "float16", "bfloat16", *FP8_CACHES]
    forward_includes_kv_cache_update = True

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"  # vLLM looks the name up in its enum.

    @staticmethod
    def get_impl_cls() -> type[NereidAttention]:
        return NereidAttention

    @staticmethod
    def get_builder_cls() -> type[NereidMetadataBuilder]:
        return NereidMetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[MultipleOf]:
        # Any size would work, but vLLM gives layers with a window the smallest that is listed.
        return [MultipleOf(16)]

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "auto",
    ) -> tuple[int, ...]:
        """vLLM 0.26 asks for this and for the order. Later releases lay the cache out unasked."""
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @staticmethod
    def get_kv_cache_stride_order(include_num_layers_dimension: bool = False) -> tuple[int, ...]:
        from vllm.v1.attention.backends.utils import get_kv_cache_layout

        # Any strides would work, but KV connectors count on the layout that vLLM has chosen.
        axes = ["layer", "page", "head", "token", "dim"][0 if include_num_layers_dimension else 1 :]
        in_memory = {
            "NHD": ["page", "layer", "token", "head", "dim"],
            "HND": ["page", "head", "layer", "token", "dim"],
        }[get_kv_cache_layout()]
        return tuple(axes.index(axis) for axis in in_memory if axis in axes)

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (
            AttentionType.DECODER,
            AttentionType.ENCODER,
            AttentionType.ENCODER_ONLY,
            AttentionType.ENCODER_DECODER,
        )

    @classmethod
    def supports_compute_capability(cls, capability: DeviceCapability) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size <= 512

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True
