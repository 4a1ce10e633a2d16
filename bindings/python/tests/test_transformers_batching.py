"""`generate_batch` gives what eager attention gives each prompt alone."""

import dataclasses
import gc
import weakref

import pytest
import torch
import transformers
from transformers.generation.continuous_batching import continuous_api

import nereid
from models import TOLERANCE, nereids_calls, patched_copy, small_model
from models.any_type import tiny_config, tiny_model
from nereid.transformers import patch, unpatch
from support import DEVICE, assert_near, integers, needs_gpu

# With 16 tokens a step, the first is cut into chunks. The last begins with the first one's page.
LONG = list(range(1, 38))
PROMPTS = [LONG, [7, 8, 9], list(range(50, 64)), [*LONG[:20], 99]]
SETTINGS = {field.name for field in dataclasses.fields(transformers.ContinuousBatchingConfig)}
PAGE_SIZE = "page_size" if "page_size" in SETTINGS else "block_size"


def generate_batch(model, **options):
    options = {PAGE_SIZE: 16, "num_blocks": 32, "max_batch_tokens": 16} | options
    return model.generate_batch(
        PROMPTS,
        transformers.GenerationConfig(max_new_tokens=5, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(return_logprobs=True, **options),
    ).values()


@torch.no_grad()
def assert_as_alone(results, stock):
    for prompt, result in zip(PROMPTS, results, strict=True):
        assert result.error is None and len(result.generated_tokens) == 5
        logits = stock(integers([prompt + result.generated_tokens], torch.int64)).logits
        best = logits[0, len(prompt) - 1 : -1].log_softmax(-1).max(-1)
        assert result.generated_tokens == best.indices.tolist()
        assert_near(torch.tensor(result.logprobs, device=DEVICE), best.values, TOLERANCE)


@pytest.mark.parametrize("model_type", ["gemma2", "gpt_oss"])
def test_windows_soft_caps_and_sinks(model_type):
    stock = small_model(model_type)
    model = patched_copy(stock)
    assert_as_alone(generate_batch(model), stock)
    assert model.config._attn_implementation == "nereid"
    assert unpatch(model).config._attn_implementation == "eager"


def test_a_model_loaded_by_name_stays_on_the_paged_kernels(tmp_path, monkeypatch):
    def new_plan(shape, make=nereid.PagedPlan):
        plans.append(weakref.ref(plan := make(shape)))
        return plan

    plans = []
    monkeypatch.setattr(nereid, "PagedPlan", new_plan)
    monkeypatch.setattr(continuous_api, "is_flash_attn_3_available", lambda **_: True)
    stock = small_model()
    stock.save_pretrained(tmp_path)
    model = type(stock).from_pretrained(tmp_path, attn_implementation="nereid").to(DEVICE)
    with nereids_calls() as calls:
        assert_as_alone(generate_batch(model, use_async_batching=False), stock)
    assert calls[-1] == "attention_step"
    gc.collect()
    assert [plan() for plan in plans] == [None]  # One served every step, and is freed.


def test_the_scheduler_keeps_its_block_table_only_for_nereid():
    def blocks(model):
        settings = transformers.ContinuousBatchingConfig(max_blocks_per_request=4)
        manager = model.init_continuous_batching(continuous_batching_config=settings)
        return manager.continuous_batching_config.max_blocks_per_request

    stock = small_model()
    assert blocks(patched_copy(stock)) == 4
    stock.set_attn_implementation("paged|eager")
    assert blocks(stock) == 0


def test_compiled_steps_which_are_padded():
    stock = small_model(num_hidden_layers=1)
    compiled = transformers.CompileConfig(backend="eager", mode=None, dynamic=True)
    torch.compiler.reset()
    options = {"varlen_compile_config": compiled, "decode_compile_config": compiled}
    assert_as_alone(generate_batch(patched_copy(stock), use_cuda_graph=False, **options), stock)


@needs_gpu
@pytest.mark.parametrize("model_type", ["llama", "gemma2"])
@pytest.mark.parametrize("graphs, overlaps", [(False, False), (True, False), (True, True)])
def test_cuda_graphs_and_asynchronous_batching(model_type, graphs, overlaps):
    stock = small_model(model_type)
    options = {"use_cuda_graph": graphs, "use_async_batching": overlaps}
    assert_as_alone(generate_batch(patched_copy(stock), **options), stock)


def test_a_layer_that_a_paged_step_cannot_serve_fails_its_requests():
    def add_a_bias(module, args, kwargs):
        return args, kwargs | {"position_bias": torch.zeros(1, device=DEVICE)}

    model = patch(small_model())
    model.model.layers[0].self_attn.register_forward_pre_hook(add_a_bias, with_kwargs=True)
    results = generate_batch(model, use_cuda_graph=False)
    assert results and all("'position_bias'" in result.error for result in results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "model_type, words",
    [
        ("bart", "position_ids"),
        ("camembert", "count from 0"),
        ("recurrent_gemma", "mixes tokens"),
        ("diffllama", "more than once"),
        ("hrm_text", "more than once"),
    ],
)
def test_a_model_that_a_continuous_batch_would_get_wrong_is_refused(model_type, words, dtype):
    config = tiny_config(model_type, is_decoder=True)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="nereid", dtype=dtype
    )
    with pytest.raises(nereid.Unsupported, match=words):
        generate_batch(model.to(DEVICE))
    assert model.config._attn_implementation == "nereid"


def test_a_model_with_learned_positions_that_takes_them_is_served():
    stock = tiny_model(transformers.AutoModelForCausalLM, tiny_config("gpt2"))
    assert_as_alone(generate_batch(patched_copy(stock)), stock)
