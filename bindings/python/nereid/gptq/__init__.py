"""GPTQ-for-LLaMa's modules on Nereid's kernels, and a loader of GPTQ checkpoints."""

from nereid.gptq._attention import make_quant_attn
from nereid.gptq._loading import from_pretrained
from nereid.gptq._quant_linear import QuantLinear

__all__ = ["QuantLinear", "from_pretrained", "make_quant_attn"]
