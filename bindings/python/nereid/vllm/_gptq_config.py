"""The quantization method "nereid": which layers of a GPTQ checkpoint run on `quantized_linear`.

vLLM imports this file whether or not the method is selected, so the heavier imports wait.
"""

from typing import TYPE_CHECKING, Any

import torch
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from nereid._errors import Unsupported

if TYPE_CHECKING:
    from nereid.gptq._checkpoint import Settings

NAME = "nereid"


class GptqConfig(QuantizationConfig):
    def __init__(self, settings: "Settings") -> None:
        super().__init__()
        self.settings = settings
        self.layers: list[str] = []

    @classmethod
    def get_name(cls) -> str:
        return NAME

    @classmethod
    def get_supported_act_dtypes(cls) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return ["quantize_config.json"]

    @classmethod
    def override_quantization_method(cls, given: Any, selected: str | None, **_: Any) -> str | None:
        return NAME if selected == NAME else None

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GptqConfig":
        from nereid.gptq._checkpoint import parse_settings

        return cls(parse_settings(config, "the checkpoint"))

    def maybe_update_config(
        self, model_name: str, hf_config: Any = None, revision: str | None = None
    ) -> None:
        from vllm.transformers_utils.config import get_safetensors_params_metadata

        from nereid.gptq._checkpoint import quantized_layers

        keys = get_safetensors_params_metadata(model_name, revision=revision)
        self.layers = quantized_layers(keys, self.settings)
        for name in self.layers:
            if {"experts", "lm_head"} & set(name.split(".")):
                raise Unsupported(f"in vLLM, Nereid serves no quantized experts or head: {name}")

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self.layers = hf_to_vllm_mapper.apply_list(self.layers)

    @staticmethod
    def get_checkpoint_weight_mapper() -> Any:
        """Where vLLM has this method, its own drops `g_idx`."""
        from vllm.model_executor.models.utils import WeightsMapper

        return WeightsMapper()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
        from vllm.model_executor.layers.quantization.utils.gptq_utils import is_layer_gptq_quantized

        from nereid.vllm._gptq_linear import NereidLinearMethod

        if not isinstance(layer, LinearBase):
            return None
        if not is_layer_gptq_quantized(prefix, self.layers, self.packed_modules_mapping):
            return UnquantizedLinearMethod()
        return NereidLinearMethod(self.settings, prefix)
