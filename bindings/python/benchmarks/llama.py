"""Tokens per second of a model shaped like Llama 3 8B, with stock SDPA and patched."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import nereid.transformers

CONFIG = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=32768,
    rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
)
# The lengths of each batch's prompts, which are padded on the left.
BATCHES = {"1 x 2,048": [2048], "1 x 8,192": [8192], "8 x 256 to 2,048": range(256, 2049, 256)}
STEPS = 8
REPEATS = 5


def seconds(work: Callable[[], None]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def generate(model: Any, lengths: list[int]) -> tuple[float, float, torch.Tensor]:
    """Gives the rates of prefill and of decode, and the last logits."""
    torch.manual_seed(0)
    longest = max(lengths)
    tokens = torch.randint(CONFIG.vocab_size, (len(lengths), longest + STEPS)).cuda()
    mask = (torch.arange(longest + STEPS) >= longest - torch.tensor(lengths)[:, None]).cuda()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    output: Any = None

    def feed(begin: int, end: int) -> None:
        nonlocal output
        output = model(
            tokens[:, begin:end],
            attention_mask=mask[:, :end],
            position_ids=positions[:, begin:end],
            past_key_values=output.past_key_values if begin else None,
            logits_to_keep=1,
        )

    def decode() -> None:
        for token in range(longest, longest + STEPS):
            feed(token, token + 1)

    prefill_rate = sum(lengths) / seconds(lambda: feed(0, longest))
    decode_rate = len(lengths) * STEPS / seconds(decode)
    return prefill_rate, decode_rate, output.logits.float()


@torch.inference_mode()
def main() -> None:
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16).eval()
    print(f"{nereid.device().name}, torch {torch.__version__}; tokens per second")
    print(
        f"{'prompts':18}{'prefill: SDPA':>14}{'Nereid':>8}{'decode: SDPA':>14}{'Nereid':>8}", end=""
    )
    print("  cosine of logits")
    for name, lengths in BATCHES.items():
        # The two alternate, after a run in which both compile and plan for these very lengths.
        stock, patched = [], []
        for _ in range(1 + REPEATS):
            stock.append(generate(nereid.transformers.unpatch(model), list(lengths)))
            patched.append(generate(nereid.transformers.patch(model), list(lengths)))
        rates = [
            statistics.median(float(run[phase]) for run in runs[1:])
            for phase in (0, 1)
            for runs in (stock, patched)
        ]
        cosine = torch.cosine_similarity(stock[0][2], patched[0][2], dim=-1).min()
        print(
            "{:18}{:14.0f}{:8.0f}{:14.1f}{:8.1f}  {:.4f}".format(name, *rates, cosine), flush=True
        )


if __name__ == "__main__":
    main()
