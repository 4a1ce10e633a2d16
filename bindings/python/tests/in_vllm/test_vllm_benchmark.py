"""The benchmark's measurements and its verdict on tokens, on a small model."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from engines import engine, saved
from models import small_model
from support import needs_gpu

benchmark = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/in_vllm.py"))


@needs_gpu
def test_nereid_gives_flash_attns_tokens(tmp_path):
    folder = saved(small_model(), tmp_path)
    options = {"dtype": "bfloat16", "enforce_eager": False, "logprobs_mode": "raw_logits"}
    batches = [benchmark.Batch(1, 400), benchmark.Batch(7, 20, shared=256)]
    runs = []
    for backend in ("FLASH_ATTN", "CUSTOM"):
        with engine(folder, attention_backend=backend, **options) as llm:
            runs.append(benchmark.measure(llm, {}, batches, steps=32, repeats=1))
    assert benchmark.compare_tokens(*runs)


@pytest.mark.slow
def test_it_passes_ties_and_fails_wrong_tokens(tmp_path):
    rows = {"decode": benchmark.Batch(2, 3, 16), "prefill": benchmark.Batch(2, 9, is_prefill=True)}
    options = {"load_format": "dummy", "logprobs_mode": "raw_logits"}
    with engine(saved(small_model(), tmp_path), **options) as llm:
        run = benchmark.measure(llm, rows, rows.values(), steps=4, repeats=1)
    assert run.milliseconds.keys() == rows.keys()
    assert benchmark.compare_tokens(run, run)

    (token, logits), *later = run.together[0]
    worst = min(logits, key=logits.get)
    differing = run._replace(together=[[(worst, logits), *later], *run.together[1:]])
    assert not benchmark.compare_tokens(run, differing)
    logits[worst] = logits[token]
    assert benchmark.compare_tokens(run, differing)
