"""Starts vLLM on Nereid, and holds what it generates against transformers."""

import contextlib
import gc
from unittest import mock

import pytest
import torch
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

import nereid
from nereid.vllm import _metadata
from support import DEVICE

SMALL_ENGINE = {
    "attention_backend": "CUSTOM",
    "dtype": "float32",
    "skip_tokenizer_init": True,
    "enforce_eager": True,
    "block_size": 16,
    "max_model_len": 512,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 64,
    "kv_cache_memory_bytes": 64 << 20,
    "gpu_memory_utilization": 0.05,
}
needs_two_devices = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.device_count() < 2, reason="needs two GPUs, or none"
)


@contextlib.contextmanager
def engine(model, **options):
    """Fails if a request loads a kernel, or a kernel meets a fault, in this process."""
    with mock.patch.object(_metadata, "logger") as logger:
        llm = LLM(str(model), **SMALL_ENGINE | options)
        try:
            loaded = nereid.kernels()
            yield llm
            assert nereid.kernels() == loaded
            assert not logger.error.mock_calls
        finally:
            llm.llm_engine.engine_core.shutdown()
            cleanup_dist_env_and_memory()
            gc.collect()


def graphs(mode):
    compilation = {"cudagraph_mode": mode, "cudagraph_capture_sizes": [2, 8, 32]}
    if DEVICE == "cpu":
        compilation["backend"] = "eager"  # Inductor takes minutes there, and never sees attention.
    return {"enforce_eager": False, "compilation_config": compilation}


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def random_tokens(*lengths):
    return [torch.randint(1, 100, (length,)).tolist() for length in lengths]


def generate(llm, prompts, new_tokens):
    """`new_tokens` is one count, or one for each prompt."""
    counts = [new_tokens] * len(prompts) if isinstance(new_tokens, int) else new_tokens
    greedy = {"temperature": 0, "ignore_eos": True, "logprobs": 0, "detokenize": False}
    return llm.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        [SamplingParams(max_tokens=count, **greedy) for count in counts],
        use_tqdm=False,
    )


@torch.no_grad()
def assert_generates_alike(llm, model, prompts, new_tokens=6, tolerance=None):
    """The tokens must be transformers' greedy ones, or with a tolerance, tie with those."""
    results = generate(llm, prompts, new_tokens)
    for prompt, result in zip(prompts, results, strict=True):
        tokens, logprobs = result.outputs[0].token_ids, result.outputs[0].logprobs
        logits = model(torch.tensor([[*prompt, *tokens[:-1]]], device=DEVICE)).logits
        exact = logits[0, -len(tokens) :].float().log_softmax(-1).cpu()
        of_chosen = exact[range(len(tokens)), tokens]
        if tolerance is None:
            assert list(tokens) == exact.argmax(-1).tolist()
        else:
            torch.testing.assert_close(of_chosen, exact.amax(-1), atol=tolerance, rtol=0)
        given = [step[token].logprob for step, token in zip(logprobs, tokens, strict=True)]
        torch.testing.assert_close(torch.tensor(given), of_chosen, atol=tolerance or 2e-3, rtol=0)
    return results


@contextlib.contextmanager
def nereids_calls():
    """Gives a list of (name, keywords), which grows as operations run."""
    calls = []

    def spy(name, operation):
        def call(*args, **keywords):
            calls.append((name, keywords))
            return operation(*args, **keywords)

        return call

    names = ("attention_step", "paged_attention", "append", "find_shared_prefixes")
    with mock.patch.multiple(nereid, **{name: spy(name, getattr(nereid, name)) for name in names}):
        yield calls


def metric(llm, name):
    (value,) = (each.value for each in llm.get_metrics() if each.name == f"vllm:{name}")
    return value
