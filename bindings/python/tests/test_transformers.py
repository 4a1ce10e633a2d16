"""A patched model under copying, saving, hooks, changed modules and torch.compile."""

import copy
import pickle
import re
import subprocess
import sys

import pytest
import torch
import transformers
from transformers.models.llama import modeling_llama
from transformers.utils.deprecation import deprecate_kwarg

import nereid
from models import (
    LEFT_PADDED,
    TOLERANCE,
    assert_generates_alike,
    nereids_calls,
    patched_copy,
    prompts,
    small_config,
    small_model,
)
from nereid.transformers import patch, unpatch
from support import DEVICE, DIM, assert_near, integers, needs_gpu

EACH_LAYER = ["rope", "flash_attention"]


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def calls_of(model, stock):
    """Also checks the result."""
    inputs = prompts(*LEFT_PADDED)
    with nereids_calls() as calls:
        assert_near(model(**inputs).logits[:, -1], stock(**inputs).logits[:, -1], TOLERANCE)
    return calls


@pytest.mark.parametrize(
    "duplicate", [copy.copy, lambda layer: layer._replicate_for_data_parallel()]
)
def test_a_shallow_copy_of_a_layer_runs_its_own_weights(duplicate):
    stock = small_model()
    model = patched_copy(stock)
    projection = copy.deepcopy(stock.model.layers[1].self_attn.o_proj)
    for each in (stock, model):
        layer = duplicate(each.model.layers[0].self_attn)
        layer._modules = {**layer._modules, "o_proj": projection}
        each.model.layers[0].self_attn = layer
    assert calls_of(model, stock) == 2 * EACH_LAYER


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_deep_copy_is_patched_and_apart_from_its_original(duplicate):
    stock = small_model()
    original = patched_copy(stock)
    model = duplicate(original)
    for parameter in unpatch(original).parameters():
        parameter.zero_()
    assert calls_of(model, stock) == 2 * EACH_LAYER
    assert calls_of(unpatch(model), stock) == []
    assert [type(each) for each in model.modules()] == [type(each) for each in stock.modules()]


LOAD_AND_RUN = """
import sys, torch
for path in sys.argv[1:]:
    model, inputs, wanted = torch.load(path, weights_only=False)
    with torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, wanted, atol=0, rtol=0)
    print(model.config._attn_implementation)
"""


def test_a_pickled_model_runs_in_a_process_that_has_not_imported_nereid(tmp_path):
    config, inputs = small_config(), prompts(*LEFT_PADDED)
    by_name = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="nereid")
    paths = [tmp_path / "by_name.pt", tmp_path / "patched.pt"]
    for path, model in zip(paths, [by_name.to(DEVICE).eval(), patch(small_model())], strict=True):
        torch.save((model, inputs, model(**inputs).logits), path)
    command = [sys.executable, "-c", LOAD_AND_RUN, *paths]
    assert subprocess.check_output(command, text=True, timeout=300).split() == 2 * ["nereid"]


@pytest.mark.parametrize("patched_first", [False, True])
def test_the_hooks_of_a_device_map(patched_first):
    accelerate = pytest.importorskip("accelerate")
    stock = small_model()
    model = patched_copy(stock) if patched_first else copy.deepcopy(stock)
    accelerate.cpu_offload(model, execution_device=DEVICE)
    assert calls_of(patch(model), stock) == 2 * EACH_LAYER
    assert calls_of(unpatch(model), stock) == []
    accelerate.hooks.remove_hook_from_module(patch(model), recurse=True)
    assert calls_of(copy.deepcopy(model.to(DEVICE)), stock) == 2 * EACH_LAYER
    assert calls_of(unpatch(model), stock) == []


class Pooling(torch.nn.Module):
    """Attention of the user's own, which applies the mask itself."""

    def forward(self, hidden_states, attention_mask, **_):
        return attention_mask[:, 0].softmax(-1) @ hidden_states, None


def test_a_layer_that_is_replaced_by_the_users_own():
    stock = small_model()
    model = patched_copy(stock)
    stock.model.layers[0].self_attn = model.model.layers[0].self_attn = Pooling()
    assert calls_of(model, stock) == EACH_LAYER


class UnevenTables(torch.nn.Module):
    def forward(self, x, position_ids):
        angles = position_ids[..., None] * torch.linspace(0, 1, DIM, device=DEVICE)
        return angles.cos(), angles.sin()


def test_tables_of_the_users_own_keep_the_models_rotary():
    stock = small_model()
    model = patched_copy(stock)
    stock.model.rotary_emb = model.model.rotary_emb = UnevenTables()
    assert calls_of(model, stock) == 2 * ["flash_attention"]


def test_a_rotary_function_that_is_replaced_later_is_used(monkeypatch):
    stock = small_model()
    model = patched_copy(stock)
    monkeypatch.setattr(modeling_llama, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, k))
    assert calls_of(model, stock) == 2 * ["flash_attention"]


class QuantisedLinear(torch.nn.Module):
    """Like GPTQ's, it has no `weight`."""

    def __init__(self, linear):
        super().__init__()
        self.register_buffer("scales", linear.weight.abs().amax(1, keepdim=True) / 127)
        self.register_buffer("qweight", (linear.weight / self.scales).round().to(torch.int8))

    def forward(self, x):
        return x @ (self.qweight * self.scales).T


def test_quantised_projections_and_the_state_dict_stay():
    model = small_model()
    for layer in model.model.layers:
        for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
            setattr(layer.self_attn, name, QuantisedLinear(getattr(layer.self_attn, name)))
    assert_generates_alike(model, prompts(*LEFT_PADDED))
    state, modules = copy.deepcopy(model.state_dict()), list(model.modules())
    torch.testing.assert_close(patch(model).state_dict(), state, rtol=0, atol=0)
    assert list(model.modules()) == modules


def operators_in(model, inputs):
    """Compiles it whole, and checks the result."""
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert_near(compiled(**inputs).logits, model(**inputs).logits, TOLERANCE)
    targets = " ".join(str(node.target) for node in graphs[0].graph.nodes)
    return re.findall(r"nereid\.(rope|flash_attention)", targets)


def test_only_a_patched_model_runs_nereids_operators_and_it_compiles_whole():
    model, other, inputs = small_model(), small_model(), prompts(*LEFT_PADDED)
    assert operators_in(patch(patch(model)), inputs) == 2 * EACH_LAYER
    assert operators_in(other, inputs) == []
    assert operators_in(unpatch(model), inputs) == []
    assert model.config._attn_implementation == "eager"


@pytest.mark.parametrize("has_offsets", [False, True])
def test_an_unpadded_or_packed_batch_compiles_whole(has_offsets):
    inputs = {"input_ids": prompts("11111")["input_ids"]}
    if has_offsets:
        inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = integers([0, 2, 5])
    assert len(operators_in(patch(small_model(num_hidden_layers=1)), inputs)) == 2


def test_a_compiled_step_takes_the_mask_that_generate_made_outside_it():
    stock, inputs = small_model(num_hidden_layers=1), prompts(*LEFT_PADDED)
    options = {"max_new_tokens": 3, "cache_implementation": "static", "disable_compile": True}
    model = patched_copy(stock)
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, fullgraph=True, backend="aot_eager")
    assert torch.equal(model.generate(**inputs, **options), stock.generate(**inputs, **options))


@needs_gpu
def test_generate_compiles_its_steps_into_cuda_graphs():
    model, inputs = small_model(num_hidden_layers=1), prompts(*LEFT_PADDED)
    assert_generates_alike(model, inputs, compiles=True, cache_implementation="static")


def test_a_decorated_forward_is_patched_inside_its_decorator(monkeypatch):
    model = small_model()
    kind = type(model.model.layers[0].self_attn)
    monkeypatch.setattr(kind, "forward", deprecate_kwarg("old", "99", "new")(kind.forward))
    assert "rope" in operators_in(patch(model), prompts("111"))


def test_a_subclass_that_has_no_source_as_in_a_notebook():
    kind = type("Mine", (transformers.LlamaForCausalLM,), {"__module__": "notebook"})
    kind._can_set_attn_implementation_cached_value = None  # As if no Llama had been made before.
    model = kind(small_model().config).to(DEVICE).eval()
    assert "flash_attention" in operators_in(patch(model), prompts("111"))
    assert unpatch(model).config._attn_implementation == "eager"


def test_a_saved_model_loads_unpatched(tmp_path):
    patch(small_model()).save_pretrained(tmp_path)
    assert "nereid" not in (tmp_path / "config.json").read_text()


def test_a_head_dim_that_is_no_multiple_of_8():
    stock = small_model(head_dim=20)
    assert calls_of(patched_copy(stock), stock) == 2 * EACH_LAYER


def with_hooks():
    model = small_model()
    attention = model.model.layers[1].self_attn
    attention.forward = lambda *args, **kwargs: type(attention).forward(attention, *args, **kwargs)
    return model


@pytest.mark.parametrize(
    "words, make",
    [
        ("float64", lambda: small_model().double()),
        ("head dim is 520", lambda: small_model(head_dim=520)),
        ("attention weights", lambda: small_model(output_attentions=True)),
        ("replaced the forward", with_hooks),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_and_unchanged(words, make):
    model = make()
    with pytest.raises(nereid.Unsupported, match=words):
        patch(model)
    assert model.config._attn_implementation == "eager"
    assert type(model.model.layers[0].self_attn) is modeling_llama.LlamaAttention
