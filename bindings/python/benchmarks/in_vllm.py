"""vLLM's step times on a Llama-3-8B shape, with FLASH_ATTN and with Nereid, and their tokens.

It needs one GPU with 48 GB, and no weights. It fails if the tokens differ by more than a tie,
or if a request waits for one of Nereid's kernels to load.
"""

import argparse
import math
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
from transformers import LlamaConfig

import nereid

VARIABLES = {
    # Without these, vLLM probes an outside address and reports its use.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # These would compile kernels that a greedy run in bf16 does not use.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
CONFIG = LlamaConfig(
    architectures=["LlamaForCausalLM"],
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=8192,
    rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
)


class Batch(NamedTuple):
    sequences: int
    own: int
    shared: int = 0
    is_prefill: bool = False


ROWS = {
    "1 x 1,000 tokens": Batch(1, 1000),
    "8 x 2,000": Batch(8, 2000),
    "64 x 2,000": Batch(64, 2000),
    "64 that share 4,096, with 100 of their own": Batch(64, 100, shared=4096),
    "Prefill of 8 x 2,000, in all": Batch(8, 2000, is_prefill=True),
}
COMPARED = [Batch(1, 3000), Batch(7, 50), Batch(24, 100, shared=1024)]

# Each step's token, and the largest logits by token.
Steps = list[tuple[int, dict[int, float]]]


class Run(NamedTuple):
    gpu: str
    milliseconds: dict[str, float]
    together: list[Steps]
    one_by_one: list[Steps]
    late_kernels: int = 0


def prompts_of(llm: Any, batch: Batch) -> list[list[int]]:
    vocabulary = range(llm.llm_engine.model_config.get_vocab_size())
    choices = random.Random(str(batch)).choices
    prefix = choices(vocabulary, k=batch.shared)
    return [prefix + choices(vocabulary, k=batch.own) for _ in range(batch.sequences)]


def generate(llm: Any, prompts: list[list[int]], tokens: int, logprobs: int | None = None) -> Any:
    from vllm import SamplingParams

    greedy = SamplingParams(
        temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False, logprobs=logprobs
    )
    return llm.generate([{"prompt_token_ids": each} for each in prompts], greedy, use_tqdm=False)


def milliseconds(llm: Any, batch: Batch, steps: int, repeats: int) -> float:
    """A decode step is the difference of two runs, which have the same prefill and tail."""
    prompts = prompts_of(llm, batch)

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        generate(llm, prompts, tokens)
        return time.perf_counter() - start

    def once() -> float:
        if batch.is_prefill:
            llm.reset_prefix_cache()
            return seconds(1)
        return (seconds(steps // 4 + steps) - seconds(steps // 4)) / steps

    once()  # It warms up, and fills the prefix cache.
    return 1000 * statistics.median(once() for _ in range(repeats))


@torch.no_grad()
def randomise(model: torch.nn.Module) -> None:
    """vLLM's dummy weights are so small that attention does not change the tokens."""
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.fill_(1)
        else:
            weight.normal_(std=0.02)


def greedy_steps(llm: Any, prompts: list[list[int]], tokens: int) -> list[Steps]:
    llm.reset_prefix_cache()
    outputs = [result.outputs[0] for result in generate(llm, prompts, tokens, logprobs=20)]
    return [
        [
            (token, {other: entry.logprob for other, entry in logits.items()})
            for token, logits in zip(output.token_ids, output.logprobs, strict=True)
        ]
        for output in outputs
    ]


def measure(
    llm: Any, rows: Mapping[str, Batch], compared: Iterable[Batch], steps: int, repeats: int
) -> Run:
    from vllm.platforms import current_platform

    times = {}
    for name, batch in rows.items():
        times[name] = milliseconds(llm, batch, steps, repeats)
        print(f"{name}: {times[name]:.3f} ms", file=sys.stderr, flush=True)
    llm.apply_model(randomise)
    prompts = [prompt for batch in compared for prompt in prompts_of(llm, batch)]
    together = greedy_steps(llm, prompts, steps // 2)
    one_by_one = [greedy_steps(llm, [prompt], steps // 2)[0] for prompt in prompts]
    return Run(current_platform.get_device_name(), times, together, one_by_one)


def run_engine(backend: str, options: argparse.Namespace) -> Run:
    from vllm import LLM

    graphs_only = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    with tempfile.TemporaryDirectory() as folder:
        CONFIG.save_pretrained(folder)
        llm = LLM(
            folder,
            attention_backend=backend,
            load_format="dummy",
            skip_tokenizer_init=True,
            dtype="bfloat16",
            max_num_seqs=64,
            gpu_memory_utilization=0.85,
            logprobs_mode="raw_logits",
            compilation_config={} if options.compile else graphs_only,
        )
        loaded = nereid.kernels()
        run = measure(llm, ROWS, COMPARED, options.steps, options.repeats)
    return run._replace(late_kernels=len(nereid.kernels()) - len(loaded))


def common_steps(one: Steps, other: Steps) -> Iterator[tuple[Any, Any]]:
    """Those that had the same input: up to the first whose tokens differ."""
    for pair in zip(one, other, strict=True):
        yield pair
        if pair[0][0] != pair[1][0]:
            return


def largest_difference(ones: list[Steps], others: list[Steps]) -> float:
    return max(
        float(abs(logits[token] - other_logits.get(token, -math.inf)))
        for one, other in zip(ones, others, strict=True)
        for (token, logits), (_, other_logits) in common_steps(one, other)
    )


def compare_tokens(stock: Run, ours: Run) -> bool:
    """A tie is as wide as rounding, which shows when the stock backend runs the prompts apart."""
    largest = max(abs(logits[token]) for steps in stock.together for token, logits in steps)
    rounding = largest_difference(stock.together, stock.one_by_one)
    tie = 2 * max(rounding, largest * torch.finfo(torch.bfloat16).eps)

    pairs = list(
        zip(stock.together + stock.one_by_one, ours.together + ours.one_by_one, strict=True)
    )
    gaps = [
        logits[token] - logits.get(our_token, -math.inf)
        for pair in pairs
        for (token, logits), (our_token, _) in common_steps(*pair)
        if token != our_token
    ]
    print(f"{len(pairs) - len(gaps)} of {len(pairs)} sequences have the same greedy tokens.")
    print(f"Where others first differ, the logits are within {max(gaps, default=0):.3f}.")
    print(f"A tie is {tie:.3f}: batching alone moves FLASH_ATTN's logits by {rounding:.3f}.")
    return bool(max(gaps, default=0) <= tie < math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=64, help="decode steps in one timing")
    parser.add_argument(
        "--repeats", type=int, default=7, help="timings, of which it takes the median"
    )
    parser.add_argument("--compile", action="store_true", help="use torch.compile, as vLLM does")
    options = parser.parse_args()
    if options.steps < 4 or options.repeats < 1:
        parser.error("it takes at least 4 steps and 1 repeat")
    os.environ.update(VARIABLES)

    runs = []
    for backend in ("CUSTOM", "FLASH_ATTN"):
        # Only a process's end frees all of an engine's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(run_engine, backend, options).result())
    ours, stock = runs

    print(f"\n{stock.gpu}, vLLM {version('vllm')}, torch {torch.__version__}; milliseconds\n")
    print("| Batch | `FLASH_ATTN` | Nereid | Speed-up |\n| --- | --- | --- | --- |")
    for name in ROWS:
        theirs, mine = stock.milliseconds[name], ours.milliseconds[name]
        print(f"| {name} | {theirs:.2f} | {mine:.2f} | {theirs / mine:.3f}x |")
    print()
    if not compare_tokens(stock, ours):
        sys.exit("The tokens differ by more than a tie.")
    if ours.late_kernels:
        sys.exit(f"Requests waited for {ours.late_kernels} kernels to load.")


if __name__ == "__main__":
    main()
