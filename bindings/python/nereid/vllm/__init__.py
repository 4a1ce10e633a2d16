"""Nereid as an attention backend of vLLM, selected by `attention_backend="CUSTOM"`."""

__all__ = ["register"]


def register() -> None:
    """Makes Nereid vLLM's CUSTOM backend, unless another already is.

    vLLM calls this in each of its processes. It imports the backend only if that is selected.
    """
    try:
        from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
    except ImportError:
        return  # A vLLM that is too old for the backend must still start.
    if not AttentionBackendEnum.CUSTOM.is_overridden():
        register_backend(AttentionBackendEnum.CUSTOM, "nereid.vllm._backend.NereidBackend")
