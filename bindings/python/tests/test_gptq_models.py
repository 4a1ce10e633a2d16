"""GPTQ checkpoints give what their dequantised weights give in stock transformers."""

import os
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers
from safetensors.torch import save_file

import nereid
from gptq_support import change_json, draw_biases, save_quantized, shuffled
from models import prompts, small_model
from nereid.gptq import QuantLinear, from_pretrained, make_quant_attn
from support import DEVICE, assert_near, normal


def order_of(name, inputs):
    """The first layer's q, k and v agree, and the second's do not."""
    return shuffled(inputs, seed=0 if ".0." in name else sum(name.encode()))


@torch.no_grad()
@pytest.mark.parametrize("model_type, v2, shards", [("llama", False, 1), ("qwen2", True, 3)])
def test_a_checkpoint_loads_and_fuses(model_type, v2, shards, tmp_path):
    stock = small_model(model_type, initializer_range=0.05)
    draw_biases(stock)
    state = save_quantized(stock, tmp_path, order_of, v2, shards)
    model = from_pretrained(tmp_path)
    assert model.state_dict().keys() == state.keys()
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    inputs = prompts("11111")
    exact = stock(**inputs).logits
    assert_near(model(**inputs).logits, exact, 2e-2)

    make_quant_attn(model)
    first, second = (layer.self_attn for layer in model.model.layers)
    assert isinstance(first.qkv_proj, QuantLinear) and not hasattr(second, "qkv_proj")
    with mock.patch.object(nereid, "quantized_linear", wraps=nereid.quantized_linear) as spy:
        assert_near(model(**inputs).logits, exact, 2e-2)
    assert spy.call_count == 5 + 7
    if shards == 1:
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_near(compiled(**inputs).logits, exact, 2e-2)


def held_bytes(model):
    return sum(each.nbytes for each in (*model.parameters(), *model.buffers()))


def test_a_model_holds_its_weights_once_and_saves_them_again(tmp_path):
    stock = small_model(tie_word_embeddings=True)
    state = save_quantized(stock, tmp_path / "first", order_of, shards=2)
    from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    model = from_pretrained(tmp_path / "second")
    assert all(torch.equal(model.state_dict()[key], value) for key, value in state.items())
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert held_bytes(make_quant_attn(model)) <= 1.05 * sum(each.nbytes for each in state.values())


def test_a_lora_adapter_gets_its_gradient(tmp_path):
    stock = small_model(initializer_range=0.05)
    save_quantized(stock, tmp_path)
    tokens, down = prompts("11111")["input_ids"], normal(256, 4, dtype=torch.float32) / 16

    def gradient_in(model):
        up = down.new_zeros(4, 256, requires_grad=True)
        model.model.layers[0].self_attn.q_proj.register_forward_hook(
            lambda _, inputs, out: out + inputs[0] @ down @ up
        )
        return torch.autograd.grad(model(tokens, labels=tokens).loss, up)[0]

    exact = gradient_in(stock)
    actual = gradient_in(from_pretrained(tmp_path, dtype=torch.float32))
    assert (actual - exact).norm() < 0.02 * exact.norm()


def test_smollm2_generates_the_same_tokens(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M"
    stock = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    save_quantized(stock, tmp_path)
    inputs = transformers.AutoTokenizer.from_pretrained(name)("One, two,", return_tensors="pt")
    options, length = {**inputs.to(DEVICE), "do_sample": False}, inputs.input_ids.shape[1]
    wanted = stock.generate(**options, max_new_tokens=12)
    model = make_quant_attn(from_pretrained(tmp_path))
    # A step takes the interpreter seconds, so there the later tokens are checked in one pass.
    steps = 2 if DEVICE == "cpu" else 12
    assert torch.equal(model.generate(**options, max_new_tokens=steps), wanted[:, : length + steps])
    with torch.no_grad():
        assert torch.equal(model(wanted[:, :-1]).logits.argmax(-1)[:, -12:], wanted[:, length:])


LAYER = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    "settings, tensors, words",
    [
        ({"bits": 3}, {}, "3 bits"),
        ({"quant_method": "awq"}, {}, "awq"),
        ({"checkpoint_format": "marlin"}, {}, "marlin"),
        ({"group_size": 128}, {}, "group size of 128"),
        ({}, {f"{LAYER}.qweight": torch.zeros(3, 64).int()}, rf"{LAYER}.qweight .* \[3, 64\]"),
        ({}, {f"{LAYER}.g_idx": torch.full([256], -1).int()}, rf"{LAYER}: g_idx\[0\] is -1"),
        ({"desc_act": True}, {f"{LAYER}.g_idx": None}, f"no {LAYER}.g_idx"),
        ({}, {f"{LAYER}.scales": None}, f"no {LAYER}.scales"),
        ({"bits": "four"}, {}, "not integers"),
        ({}, {"model.norm.weight": None}, "no model.norm.weight"),
    ],
)
def test_a_wrong_checkpoint_is_refused_by_its_cause(settings, tensors, words, tmp_path):
    state = save_quantized(small_model(), tmp_path) | tensors
    change_json(tmp_path / "quantize_config.json", **settings)
    (file,) = tmp_path.glob("*.safetensors")
    save_file({key: value for key, value in state.items() if value is not None}, file)
    with pytest.raises(nereid.Error, match=words):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "name, damage, words",
    [
        ("model-1.safetensors", Path.unlink, "model-1.safetensors cannot be read"),
        ("model-1.safetensors", lambda path: os.truncate(path, 100), "model-1.safetensors cannot"),
        ("model.safetensors.index.json", Path.unlink, "2 such files and no index"),
        ("config.json", lambda path: path.write_text("{"), "config.json cannot be read"),
        ("config.json", lambda path: change_json(path, quantization_config=None), "no GPTQ"),
    ],
)
def test_a_damaged_folder_is_refused_by_its_cause(name, damage, words, tmp_path):
    save_quantized(small_model(), tmp_path, shards=2)
    damage(tmp_path / name)
    with pytest.raises(nereid.Error, match=words):
        from_pretrained(tmp_path)
