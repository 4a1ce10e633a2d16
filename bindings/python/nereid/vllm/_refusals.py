"""What the backend cannot serve, and vLLM does not ask a backend about."""

from collections.abc import Mapping

from vllm.config import VllmConfig

from nereid._errors import Unsupported


def refuse_any(features: Mapping[str, object]) -> None:
    """Names each feature whose value is true."""
    if used := [name for name, value in features.items() if value]:
        raise Unsupported(
            f"Nereid's vLLM backend does not serve {', or '.join(used)}; "
            "choose another attention_backend"
        )


def check_engine(config: VllmConfig) -> None:
    model, parallel = config.model_config, config.parallel_config
    refuse_any(
        {
            "decode context parallelism": parallel.decode_context_parallel_size > 1,
            "reference sliding window attention (R-SWA)": model.rswa_window is not None,
            "diffusion models, whose batches are partly causal": model.is_diffusion,
        }
    )
