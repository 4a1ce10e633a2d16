"""Each kind of model gives the results of its eager attention, or is refused."""

import pytest
import torch
import transformers
from torch.autograd import forward_ad

import nereid
from models import (
    LEFT_PADDED,
    RIGHT_PADDED,
    TOLERANCE,
    assert_generates_alike,
    assert_outputs_alike,
    nereids_calls,
    patched_copy,
    prompts,
    small_config,
    small_model,
)
from nereid.transformers import patch, unpatch
from support import DEVICE, Q_HEADS, assert_near

WITH_OUR_ROTARY = [
    *("gemma", "gemma2", "gemma3_text", "granite", "llama", "mistral", "mixtral", "olmo2", "phi3"),
    *("qwen2", "qwen3", "qwen3_moe"),
    "doge",  # It computes with its mask.
]
WITH_THEIR_OWN = [
    "cohere",  # Interleaved pairs.
    "gpt2",  # No rotary.
    "gpt_oss",  # Sinks.
    "llama4_text",  # Chunks.
    "nanochat",  # Half-split pairs, rotated the other way.
]


@pytest.mark.parametrize("model_type", WITH_OUR_ROTARY + WITH_THEIR_OWN)
def test_a_left_padded_batch_generates_the_same_tokens(model_type):
    with nereids_calls() as calls:
        assert_generates_alike(small_model(model_type), prompts(*LEFT_PADDED))
    assert "flash_attention" in calls
    assert ("rope" in calls) == (model_type in WITH_OUR_ROTARY)


def test_smollm2_generates_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("The capital of France is", return_tensors="pt").to(DEVICE)
    assert "Paris" in tokenizer.decode(assert_generates_alike(model, inputs, new_tokens=12)[0])


@torch.no_grad()
@pytest.mark.parametrize("model_type", ["bert", "modernbert"])
@pytest.mark.parametrize("masks", [("1111111",), RIGHT_PADDED, ("1100111",)])
def test_an_encoder(model_type, masks):
    inputs = prompts(*masks)
    model = small_model(model_type, transformers.AutoModel)
    assert_outputs_alike(model, inputs["attention_mask"].bool(), **inputs)


def test_cross_attention_and_a_position_bias():
    model = small_model("t5", transformers.AutoModelForSeq2SeqLM)
    assert_generates_alike(model, prompts(*RIGHT_PADDED), new_tokens=3)


@torch.no_grad()
def test_a_vision_language_model_is_served_and_restored_in_both_towers():
    vision = small_config("clip_vision_model", image_size=8, patch_size=4)
    config = transformers.LlavaConfig(
        vision_config=vision, text_config=small_config(), image_token_index=100 - 1
    )
    choices = {"": "eager", "vision_config": "eager", "text_config": "sdpa"}
    model = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation=choices
    )
    tokens = torch.tensor([[5, 99, 99, 99, 99, 6, 7]], device=DEVICE)
    inputs = {"input_ids": tokens, "pixel_values": torch.randn(1, 3, 8, 8, device=DEVICE)}
    with nereids_calls() as calls:
        assert_outputs_alike(model.to(DEVICE).eval(), **inputs)
    assert calls == 2 * ["flash_attention"] + 2 * ["rope", "flash_attention"]
    config = unpatch(patch(model)).config
    towers = config.vision_config, config.text_config
    assert [each._attn_implementation for each in towers] == ["eager", "sdpa"]


def test_from_pretrained_takes_the_name(tmp_path):
    stock, inputs = small_model(), prompts(*LEFT_PADDED)
    stock.save_pretrained(tmp_path)
    model = type(stock).from_pretrained(tmp_path, attn_implementation="nereid").to(DEVICE)
    with nereids_calls() as calls, torch.no_grad():
        assert_near(model(**inputs).logits[:, -1], stock(**inputs).logits[:, -1], TOLERANCE)
    assert calls == 2 * ["flash_attention"]
    assert unpatch(model).config._attn_implementation == "sdpa"


def own_attention_config(model_type):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.AutoConfig.for_model(model_type, vocab_size=100, **sizes)


@pytest.mark.parametrize("model_type", ["bloom", "falcon", "mpnet", "mpt"])
def test_attention_code_of_a_models_own_is_refused(model_type):
    config = own_attention_config(model_type)
    with pytest.raises(nereid.Unsupported, match="attention code of its own"):
        patch(transformers.AutoModel.from_config(config))
    with pytest.raises(nereid.Unsupported, match="attention code of its own"):
        transformers.AutoModel.from_config(config, attn_implementation="nereid")


@torch.no_grad()
@pytest.mark.parametrize("model_type", ["bloom", "mpnet", "mpt"])
@pytest.mark.parametrize("masks", [("11",), ("11", "10"), RIGHT_PADDED])
def test_attention_code_of_a_models_own_gets_the_stock_mask(model_type, masks):
    model = transformers.AutoModel.from_config(own_attention_config(model_type)).to(DEVICE).eval()
    inputs = prompts(*masks)
    wanted = model(**inputs)[0]
    model.config._attn_implementation = "nereid"  # As another model that shares the config would.
    assert torch.equal(model(**inputs)[0], wanted)


@torch.no_grad()
@pytest.mark.parametrize(
    "words, arguments",
    [
        ("attention weights", {"output_attentions": True}),
        ("'head_mask'", {"head_mask": torch.ones(2, Q_HEADS)}),
        ("'block_indices'", {"block_indices": torch.zeros(1)}),
    ],
)
def test_an_argument_that_would_be_dropped_is_refused(words, arguments):
    with pytest.raises(nereid.Unsupported, match=words):
        patch(small_model())(**prompts("111"), **arguments)


def test_training_is_refused():
    model, inputs = patch(small_model(attention_dropout=0.1)), prompts("111")
    with pytest.raises(nereid.Unsupported, match="gradient"):
        model(**inputs)
    with pytest.raises(nereid.Unsupported, match="dropout"), torch.no_grad():
        model.train()(**inputs)


@torch.no_grad()
def test_derivatives_are_refused_and_vmap_is_served():
    stock = small_model(num_hidden_layers=1)
    model, x = patched_copy(stock), torch.randn(1, 3, stock.config.hidden_size, device=DEVICE)

    def logits(embeddings):
        return model(inputs_embeds=embeddings).logits

    with pytest.raises(nereid.Unsupported, match="tangent"), forward_ad.dual_level():
        logits(forward_ad.make_dual(x, x))
    with pytest.raises(nereid.Unsupported, match="gradient"):
        torch.func.grad(lambda x: logits(x).sum())(x)
    batch = torch.cat([x, x.flip(1)])
    assert_near(torch.vmap(logits)(batch[:, None])[:, 0], stock(inputs_embeds=batch)[0], TOLERANCE)


@torch.no_grad()
def test_a_scaled_rotary():
    scaling = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0}
    model = small_model(rope_parameters=scaling, max_position_embeddings=4)
    assert_outputs_alike(model, **prompts("1111111"))


@torch.no_grad()
def test_autocast():
    model, inputs = small_model(), prompts("1111111")
    wanted = model(**inputs).logits
    with torch.autocast(DEVICE, torch.float16):
        assert_near(patch(model)(**inputs).logits, wanted, 0.05)
