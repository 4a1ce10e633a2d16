"""GPU kernels for LLM inference: rotary embedding, flash attention and paged attention."""

import importlib
from typing import TYPE_CHECKING, Any

from nereid._attention import flash_attention, merge
from nereid._core import version as __version__
from nereid._errors import Error, InvalidArgument, Unsupported
from nereid._frequencies import (
    DynamicNtkScaling,
    LinearScaling,
    Llama3Scaling,
    LongRopeScaling,
    RopeFrequencies,
    YarnScaling,
)
from nereid._interop import Tensor
from nereid._jit_kernel import JitKernel
from nereid._kernel import Choice, cdiv
from nereid._linear import (
    GptqTensors,
    PackedWeights,
    dequantize_weights,
    pack_weights,
    quantized_linear,
    unpack_weights,
)
from nereid._page_pool import PagedBatch, PagePool
from nereid._paged import PagedPlan, append, attention_step, find_shared_prefixes, paged_attention
from nereid._rope import Rotary, rope, triton_rotate_half_
from nereid._runtime import DeviceInfo, KernelInfo, Runtime, device, kernels, prepare
from nereid._scoring import Scales, ScoreFunction, Scoring
from nereid._shapes import (
    FlashShape,
    LinearShape,
    MergeShape,
    PackedFormat,
    PagedShape,
    RopeShape,
    RotaryAppendShape,
    StepShape,
)
from nereid._triton_kernel import TritonKernel

__all__ = [
    "Choice",
    "DeviceInfo",
    "DynamicNtkScaling",
    "Error",
    "FlashShape",
    "GptqTensors",
    "InvalidArgument",
    "JitKernel",
    "KernelInfo",
    "LinearScaling",
    "LinearShape",
    "Llama3Scaling",
    "LongRopeScaling",
    "MergeShape",
    "PackedFormat",
    "PackedWeights",
    "PagePool",
    "PagedBatch",
    "PagedPlan",
    "PagedShape",
    "RopeFrequencies",
    "RopeShape",
    "Rotary",
    "RotaryAppendShape",
    "Runtime",
    "Scales",
    "ScoreFunction",
    "Scoring",
    "StepShape",
    "Tensor",
    "TritonKernel",
    "Unsupported",
    "YarnScaling",
    "__version__",
    "append",
    "attention_step",
    "cdiv",
    "dequantize_weights",
    "device",
    "find_shared_prefixes",
    "flash_attention",
    "kernels",
    "merge",
    "pack_weights",
    "paged_attention",
    "prepare",
    "quantized_linear",
    "rope",
    "triton_rotate_half_",
    "unpack_weights",
]

# These import torch, so they are loaded at their first use.
if TYPE_CHECKING:
    from nereid import flash_attn as flash_attn
    from nereid import flash_attn_interface as flash_attn_interface
    from nereid import gptq as gptq
    from nereid import transformers as transformers
    from nereid._sdpa import scaled_dot_product_attention as scaled_dot_product_attention
else:

    def __getattr__(name: str) -> Any:
        if name in ("flash_attn", "flash_attn_interface", "gptq", "transformers"):
            return importlib.import_module(f"nereid.{name}")
        if name == "scaled_dot_product_attention":
            globals()[name] = getattr(importlib.import_module("nereid._sdpa"), name)
            return globals()[name]
        raise AttributeError(f"module 'nereid' has no attribute {name!r}")
