"""Nereid in vLLM, selected by `attention_backend="CUSTOM"` and by `quantization="nereid"`."""

__all__ = ["register"]


def register() -> None:
    """Makes Nereid vLLM's CUSTOM backend, unless another already is, and names its GPTQ method.

    vLLM calls this in each of its processes. It imports the backend only if that is selected.
    """
    try:
        from vllm.model_executor.layers.quantization import register_quantization_config
        from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

        from nereid.vllm._gptq_config import NAME, GptqConfig
    except ImportError:
        return  # A vLLM that is too old for the backend must still start.
    register_quantization_config(NAME)(GptqConfig)
    if not AttentionBackendEnum.CUSTOM.is_overridden():
        register_backend(AttentionBackendEnum.CUSTOM, "nereid.vllm._backend.NereidBackend")
