"""Real vLLM serves a Llama, with each of its ways to schedule and run a batch."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import transformers
import vllm
from vllm.compilation.counter import compilation_counter

import nereid
from engines import (
    assert_generates_alike,
    engine,
    generate,
    graphs,
    metric,
    needs_two_devices,
    nereids_calls,
    random_tokens,
    saved,
)
from models import small_model
from support import DEVICE

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture
def llama(tmp_path):
    model = small_model()
    return model, saved(model, tmp_path)


def sharing_prompts(shared=300):
    """Enough that reading their prefix once pays, on the interpreter's few multiprocessors."""
    (prefix,) = random_tokens(shared)
    return [prefix + own for own in random_tokens(*range(1, 9))]


def smollm2():
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32").to(DEVICE)


def assert_serves_smollm2(model, folder, **options):
    """The prompts share a page and fill the pool, so the first to need a new page preempts."""
    story = "The Nereids are the fifty daughters of Nereus, the old man of the sea. They live in"
    texts = [story, f"{story} a cave, and", "def fibonacci(n):"]
    prompts = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(texts).input_ids
    options |= {"max_model_len": 48, "max_num_batched_tokens": 16, "num_gpu_blocks_override": 5}
    with engine(folder, disable_log_stats=False, **options) as llm:
        results = assert_generates_alike(llm, model, prompts, new_tokens=8)
        assert metric(llm, "num_preemptions") > 0
    assert results[1].num_cached_tokens == 16


def test_smollm2_with_prefix_hits_and_preemption():
    assert_serves_smollm2(smollm2(), SMOLLM2)


@pytest.mark.slow
@needs_two_devices
def test_smollm2_in_two_tensor_parallel_processes(tmp_path):
    model, even = smollm2(), smollm2()
    # vLLM cannot halve its three KV heads, so it gets a fourth whose weights are zero.
    even.config.num_attention_heads, even.config.num_key_value_heads = 12, 4
    for name, weight in even.named_parameters():
        if "self_attn" in name:
            axis = int("o_proj" in name)
            weight.data = torch.cat([weight, 0 * weight.chunk(3, axis)[0]], axis)
    assert_serves_smollm2(model, saved(even, tmp_path), tensor_parallel_size=2)


@pytest.mark.slow
def test_the_manuals_sample_runs(monkeypatch):
    page = (Path(__file__).parents[4] / "docs/vllm.md").read_text()
    (sample,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    with contextlib.ExitStack() as stack, nereids_calls() as calls:

        def start(name, **options):
            return stack.enter_context(engine(name, skip_tokenizer_init=False, **options))

        monkeypatch.setattr(vllm, "LLM", start)
        exec(sample, names := {})
    assert calls and names["result"].outputs[0].text


def test_chunked_prefill_writes_and_attends_in_one_step(llama):
    model, folder = llama
    with engine(folder) as llm, nereids_calls() as calls:
        assert_generates_alike(llm, model, random_tokens(1, 150, 16, 17, 70))
    assert {name for name, _ in calls} <= {"attention_step", "find_shared_prefixes"}
    assert {1, 63} <= {keywords.get("max_queries") for _, keywords in calls}


def test_prefixes_hit_and_are_searched_for_once_a_step(llama):
    model, folder = llama
    # With room for all in one step, the others read pages that the first is writing.
    with engine(folder, max_num_batched_tokens=512) as llm, nereids_calls() as calls:
        results = assert_generates_alike(llm, model, sharing_prompts(), new_tokens=3)
    assert [result.num_cached_tokens for result in results] == [0] + 7 * [288]
    if DEVICE == "cpu":
        step = [("find_shared_prefixes", None), *2 * [("attention_step", True)]]
        assert [(name, keywords.get("shared_prefixes")) for name, keywords in calls] == 3 * step


@pytest.mark.skipif(DEVICE == "cuda", reason="this batch is too small to save on a GPU")
def test_a_shared_prefix_is_read_once(llama):
    with (
        engine(llama[1], max_num_batched_tokens=512) as llm,
        mock.patch.object(nereid, "attention_step", wraps=nereid.attention_step) as step,
    ):
        generate(llm, sharing_prompts(), new_tokens=2)
    # Only a sequence whose prefix is read with the others' can be found to have lost its pages.
    (plan, q, _, _, cache, table, lengths), options = step.call_args
    del options["slots"], options["out"]
    for row in (1, 7):
        changed = table.clone()
        changed[row, :16] = 0
        nereid.paged_attention(plan, q, cache, changed, lengths, **options)
        with pytest.raises(nereid.InvalidArgument, match="no longer has its shared pages"):
            plan.check()


def test_preempted_requests_resume(llama):
    model, folder = llama
    options = {"max_model_len": 64, "num_gpu_blocks_override": 7, "disable_log_stats": False}
    with engine(folder, **options) as llm:
        assert_generates_alike(llm, model, random_tokens(28, 29, 30), new_tokens=12)
        assert metric(llm, "num_preemptions") > 0


@needs_two_devices
@pytest.mark.parametrize("kind", ["tensor", pytest.param("pipeline", marks=pytest.mark.slow)])
def test_two_parallel_processes(llama, kind):
    model, folder = llama
    with engine(folder, **{f"{kind}_parallel_size": 2}) as llm:
        assert_generates_alike(llm, model, random_tokens(3, 90, 20))


@pytest.mark.parametrize("mode", ["FULL_AND_PIECEWISE", "FULL"])
@pytest.mark.parametrize("runner", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_compiled_graphs_replay_on_other_batches(llama, mode, runner, monkeypatch):
    if runner == 1:
        pytest.importorskip("vllm.v1.worker.gpu_model_runner", reason="this vLLM has one runner")
        monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "0")
    model, folder = llama
    captured = compilation_counter.num_cudagraph_captured
    with engine(folder, **graphs(mode)) as llm:
        assert compilation_counter.num_cudagraph_captured > captured
        # Requests end one by one, so graphs run full and padded.
        assert_generates_alike(llm, model, sharing_prompts(), new_tokens=range(9, 1, -1))
        with nereids_calls() as calls:
            assert_generates_alike(llm, model, random_tokens(3, 20, 1))
    # Only a piecewise graph calls the backend: for the prefill, in each layer.
    assert [name for name, _ in calls].count("attention_step") == (0 if mode == "FULL" else 2)


@pytest.mark.slow
def test_a_draft_model_proposes_and_is_verified(llama):
    model, folder = llama
    speculation = {"method": "draft_model", "model": str(folder), "num_speculative_tokens": 3}
    speculation["attention_backend"] = "CUSTOM"
    with engine(folder, speculative_config=speculation, disable_log_stats=False) as llm:
        assert_generates_alike(llm, model, random_tokens(5, 30), new_tokens=9)
        # The model drafts for itself, so a rejection would be a fault in the drafter's attention.
        drafts = metric(llm, "spec_decode_num_draft_tokens")
        assert metric(llm, "spec_decode_num_accepted_tokens") == drafts > 0


def test_eagle_drafts_are_verified_in_graphs(llama):
    model, folder = llama
    head, width = small_model(num_hidden_layers=1), model.config.hidden_size
    weights = {"fc.weight": torch.randn(width, 2 * width) / width**0.5}
    weights |= head.model.layers.state_dict(prefix="layers.")
    del weights["layers.0.input_layernorm.weight"]
    safetensors.torch.save_file(weights, saved(head, folder / "eagle") / "model.safetensors")
    speculation = {"method": "eagle", "model": str(folder / "eagle"), "num_speculative_tokens": 3}
    speculation["attention_backend"] = "CUSTOM"
    options = {"speculative_config": speculation, "disable_log_stats": False}
    with engine(folder, **options, **graphs("FULL_AND_PIECEWISE")) as llm:
        assert_generates_alike(llm, model, random_tokens(5, 30, 14), new_tokens=[3, 5, 7])
        drafts = metric(llm, "spec_decode_num_draft_tokens")
        assert metric(llm, "spec_decode_num_accepted_tokens") < drafts


@pytest.mark.slow
def test_an_fp8_cache(llama):
    model, folder = llama
    with engine(folder, dtype="float16", kv_cache_dtype="fp8") as llm:
        assert_generates_alike(llm, model, random_tokens(5, 90), tolerance=0.5)
