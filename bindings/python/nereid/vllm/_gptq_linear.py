"""One of vLLM's linear layers, or a tensor-parallel shard of it, on `quantized_linear`."""

from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor import parameter
from vllm.model_executor.layers import linear

import nereid
from nereid.gptq._checkpoint import Settings, naming
from nereid.gptq._quant_linear import check_layer


class NereidLinearMethod(linear.LinearMethodBase):
    def __init__(self, settings: Settings, name: str) -> None:
        if envs.VLLM_BATCH_INVARIANT:
            raise nereid.Unsupported("quantized_linear does not serve VLLM_BATCH_INVARIANT=1")
        self._settings, self._name = settings, name
        self._most_rows = get_current_vllm_config().scheduler_config.max_num_batched_tokens
        self._has_g_idx = False

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        """Under act-order a shard's inputs may be in any group, so each shard loads all groups."""
        inputs, outputs = input_size_per_partition, sum(output_partition_sizes)
        bits, group_size = self._settings.bits, self._settings.group_size
        with naming(self._name):
            check_layer(bits, group_size, inputs, outputs)
        group_size = input_size if group_size == -1 else group_size
        groups, per_word = -(-input_size // group_size), 32 // bits
        self._dtype = params_dtype
        self._first_input = 0 if inputs == input_size else layer.tp_rank * inputs

        loading = {"output_dim": 1, "weight_loader": attributes["weight_loader"]}
        layer.qweight = parameter.PackedvLLMParameter(
            data=torch.zeros(inputs // per_word, outputs, dtype=torch.int32),
            input_dim=0,
            packed_dim=0,
            packed_factor=per_word,
            **loading,
        )
        layer.qzeros = parameter.PackedColumnParameter(
            data=torch.zeros(groups, outputs // per_word, dtype=torch.int32),
            packed_dim=1,
            packed_factor=per_word,
            **loading,
        )
        layer.scales = parameter.ChannelQuantScaleParameter(
            data=torch.zeros(groups, outputs, dtype=torch.float16), **loading
        )
        g_idx = (self._first_input + torch.arange(inputs, dtype=torch.int32)) // group_size
        layer.g_idx = parameter.BasevLLMParameter(data=g_idx, weight_loader=self._load_g_idx)

    def _load_g_idx(self, g_idx: torch.Tensor, whole: torch.Tensor, *_: Any, **__: Any) -> None:
        """Each projection of a fused layer brings one."""
        own = whole.narrow(0, self._first_input, len(g_idx)).to(g_idx.data)
        if self._has_g_idx and not own.equal(g_idx.data):
            raise nereid.Unsupported(f"vLLM fuses {self._name} from layers whose g_idx differ")
        g_idx.data.copy_(own)
        self._has_g_idx = True

    def process_weights_after_loading(self, layer: Any) -> None:
        qweight, qzeros, scales, g_idx = (
            layer._parameters.pop(name).data for name in nereid.GptqTensors._fields
        )
        used, g_idx = g_idx.unique(return_inverse=True)
        with naming(self._name):
            if used[0] < 0 or used[-1] >= len(scales):
                raise nereid.InvalidArgument(f"g_idx is out of the range of {len(scales)} groups")
            tensors = nereid.GptqTensors(qweight, qzeros[used], scales[used], g_idx.int())
            packed, self._format = nereid.pack_weights(
                tensors, bits=self._settings.bits, v2=self._settings.v2
            )
        layer.packed = torch.nn.Parameter(packed, requires_grad=False)
        shape = nereid.LinearShape(dtype=self._dtype, format=self._format)
        nereid.prepare(shape, max_batch=1, max_length=self._most_rows)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        weights = nereid.PackedWeights(layer.packed, self._format)
        out = nereid.quantized_linear(x.reshape(-1, x.shape[-1]), weights, bias)
        return out.view(*x.shape[:-1], self._format.outputs)


linear.register_weight_loader_v2_supported_method(NereidLinearMethod)
