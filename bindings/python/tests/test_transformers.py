import copy

import pytest
import torch
import transformers
from transformers.utils.deprecation import deprecate_kwarg

import nereid
from models import prompts, small_model
from nereid.transformers import MODEL_TYPES, patch, unpatch
from support import DEVICE, assert_near, integers, needs_gpu


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


LEFT_PADDED = ("111111111", "000011111", "000000001")


def assert_generates_alike(model, inputs, new_tokens=5, compiles=False, **options):
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    options |= {"max_new_tokens": new_tokens, **inputs}
    stock = model.generate(**options, disable_compile=True)
    patched = patch(copy.deepcopy(model)).generate(**options, disable_compile=not compiles)
    assert torch.equal(patched.sequences, stock.sequences)
    assert_near(torch.stack(patched.logits), torch.stack(stock.logits), 5e-4)
    return patched.sequences


def assert_logits_alike(model, seen=..., **inputs):
    assert_near(
        patch(copy.deepcopy(model))(**inputs).logits[seen], model(**inputs).logits[seen], 5e-4
    )


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_left_padded_batch_generates_the_same_tokens(model_type):
    assert_generates_alike(small_model(model_type), prompts(*LEFT_PADDED))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("masks", [("111",), ("111111111",), LEFT_PADDED, ("1100111", "1111001")])
def test_caches_windows_and_holes(cache, masks):
    assert_generates_alike(small_model("qwen2"), prompts(*masks), cache_implementation=cache)


@needs_gpu
def test_generate_compiles_its_steps_into_cuda_graphs():
    model, inputs = small_model(num_hidden_layers=1), prompts(*LEFT_PADDED)
    assert_generates_alike(model, inputs, compiles=True, cache_implementation="static")


def test_a_model_with_a_device_map():
    accelerate = pytest.importorskip("accelerate")
    model, inputs = small_model(), prompts(*LEFT_PADDED)
    offloaded = accelerate.cpu_offload(copy.deepcopy(model), execution_device=DEVICE)
    assert_near(patch(offloaded)(**inputs).logits[:, -1], model(**inputs).logits[:, -1], 5e-4)


def test_smollm2_generates_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("The capital of France is", return_tensors="pt").to(DEVICE)
    assert "Paris" in tokenizer.decode(assert_generates_alike(model, inputs, new_tokens=12)[0])


def test_right_padding_packed_sequences_and_masks_of_ones_own():
    model = small_model()
    inputs = prompts("1111111", "1111000")
    assert_logits_alike(model, inputs["attention_mask"].bool(), **inputs)
    tokens = inputs["input_ids"][:1]
    positions = integers([[0, 1, 2, 0, 1, 2, 3]], torch.int64)
    assert_logits_alike(model, input_ids=tokens, position_ids=positions, use_cache=False)
    bias = torch.randn(1, 1, 7, 7, device=DEVICE)
    assert_logits_alike(model, input_ids=tokens, attention_mask=bias)


def test_several_tokens_after_a_past_stay_causal():
    model = small_model()
    tokens = prompts("1111111")["input_ids"]
    wanted = model(tokens).logits[:, 4:]
    past = patch(model)(tokens[:, :4]).past_key_values
    assert_near(model(tokens[:, 4:], past_key_values=past).logits, wanted, 5e-4)


def test_a_scaled_rotary():
    scaling = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0}
    model = small_model(rope_parameters=scaling, max_position_embeddings=4)
    assert_logits_alike(model, **prompts("1111111"))


def test_autocast():
    model, inputs = small_model(), prompts("1111111")
    wanted = model(**inputs).logits
    with torch.autocast(DEVICE, torch.float16):
        assert_near(patch(model)(**inputs).logits, wanted, 0.05)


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
    assert_near(compiled(**inputs).logits, model(**inputs).logits, 5e-4)
    return [str(node.target) for node in graphs[0].graph.nodes if "nereid" in str(node.target)]


def test_only_a_patched_model_runs_nereids_operators_and_it_compiles_whole():
    model, other, inputs = small_model(), small_model(), prompts(*LEFT_PADDED)
    each_layer = ["nereid.rope.default", "nereid.flash_attention.default"]
    assert operators_in(patch(patch(model)), inputs) == 2 * each_layer
    assert operators_in(other, inputs) == []
    assert operators_in(unpatch(model), inputs) == []
    assert model.config._attn_implementation == "eager"


def test_a_decorated_forward_is_patched_inside_its_decorator(monkeypatch):
    model = small_model()
    kind = type(model.model.layers[0].self_attn)
    monkeypatch.setattr(kind, "forward", deprecate_kwarg("old", "99", "new")(kind.forward))
    assert "nereid.rope.default" in operators_in(patch(model), prompts("111"))


def test_a_subclass_that_has_no_source_as_in_a_notebook():
    kind = type("Mine", (transformers.LlamaForCausalLM,), {"__module__": "notebook"})
    kind._can_set_attn_implementation_cached_value = None  # As if no Llama had been made before.
    model = kind(small_model().config).to(DEVICE).eval()
    assert "nereid.flash_attention.default" in operators_in(patch(model), prompts("111"))
    assert unpatch(model).config._attn_implementation == "eager"


def test_a_saved_model_loads_unpatched(tmp_path):
    patch(small_model()).save_pretrained(tmp_path)
    assert "nereid" not in (tmp_path / "config.json").read_text()


def with_hooks():
    model = small_model()
    attention = model.model.layers[1].self_attn
    attention.forward = lambda *args, **kwargs: type(attention).forward(attention, *args, **kwargs)
    return model


def with_other_attention():
    model = small_model()
    model.model.layers[1].self_attn = torch.nn.Identity()
    return model


@pytest.mark.parametrize(
    "words, make",
    [
        ("type 'cohere'", lambda: small_model("cohere")),
        ("float64", lambda: small_model().double()),
        ("head dim is 20", lambda: small_model(head_dim=20)),
        ("attention weights", lambda: small_model(output_attentions=True)),
        ("replaced the forward", with_hooks),
        ("not those of transformers", with_other_attention),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_and_unchanged(words, make):
    model = make()
    with pytest.raises(nereid.Unsupported, match=words):
        patch(model)
    assert model.config._attn_implementation == "eager"
    assert "forward" not in vars(model.model.layers[0].self_attn)


def test_training_and_attention_weights_are_refused():
    model, inputs = patch(small_model(attention_dropout=0.1)), prompts("111")
    with pytest.raises(nereid.Unsupported, match="attention weights"):
        model(**inputs, output_attentions=True)
    with pytest.raises(nereid.Unsupported, match="needs a gradient"), torch.enable_grad():
        model(**inputs)
    with pytest.raises(nereid.Unsupported, match="dropout"):
        model.train()(**inputs)
