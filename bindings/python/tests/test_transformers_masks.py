"""Which keys a query sees: caches, padding, the user's masks, and packed documents."""

import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers.masking_utils import create_causal_mask, create_sliding_window_causal_mask

import nereid
from models import (
    LEFT_PADDED,
    RIGHT_PADDED,
    TOLERANCE,
    assert_generates_alike,
    assert_outputs_alike,
    prompts,
    small_config,
    small_model,
)
from nereid.transformers import patch
from support import DEVICE, Q_HEADS, assert_near, integers, needs_gpu


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("masks", [("111",), ("111111111",), LEFT_PADDED, ("1100111", "1111001")])
def test_caches_windows_and_holes(cache, masks):
    assert_generates_alike(small_model("qwen2"), prompts(*masks), cache_implementation=cache)


def test_right_padding():
    inputs = prompts(*RIGHT_PADDED)
    assert_outputs_alike(small_model(), inputs["attention_mask"].bool(), **inputs)


def test_several_tokens_after_a_past_stay_causal():
    model = small_model()
    tokens = prompts("1111111")["input_ids"]
    wanted = model(tokens).logits[:, 4:]
    past = patch(model)(tokens[:, :4]).past_key_values
    assert_near(model(tokens[:, 4:], past_key_values=past).logits, wanted, TOLERANCE)


def test_a_decoder_that_is_asked_to_see_both_ways():
    assert_outputs_alike(small_model(), **prompts("1111"), is_causal=False)


def test_the_mask_overrules_a_layer_that_calls_itself_causal():
    model = small_model("bert", transformers.AutoModel)
    model.encoder.layer[0].attention.self.is_causal = True  # As BridgeTower's layers do.
    assert_outputs_alike(model, **prompts("1111"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(1, 1, 2, 2), (2, Q_HEADS, 2, 2), (2, 1, 1, 2)])
def test_an_additive_mask_of_the_users(dtype, shape):
    tokens, bias = prompts("11", "11")["input_ids"], torch.randn(shape, device=DEVICE, dtype=dtype)
    assert_outputs_alike(small_model(), input_ids=tokens, attention_mask=bias)


def test_a_boolean_mask_of_the_users_keeps_where_true():
    model, tokens = small_model(), prompts("11")["input_ids"]
    causal = integers([[[[1, 0], [1, 1]]]], torch.bool)
    wanted = model(tokens).logits
    assert_near(patch(model)(tokens, attention_mask=causal).logits, wanted, TOLERANCE)


@pytest.mark.parametrize(
    "words, mask, dtype",
    [
        ("int32", [[[[1, 0], [1, 1]]]], torch.int32),
        ("int64", [[[[1, 0], [1, 1]]]], torch.int64),
        ("2 or 4 axes", [[[1, 0], [1, 1]]], torch.bool),
        ("2 or 4 axes", [1, 1], torch.int64),
    ],
)
def test_a_mask_with_no_clear_meaning_is_refused(words, mask, dtype):
    with pytest.raises(nereid.Error, match=words):
        patch(small_model())(prompts("11")["input_ids"], attention_mask=integers(mask, dtype))


@pytest.mark.parametrize("create", [create_causal_mask, create_sliding_window_causal_mask])
@pytest.mark.parametrize("masks", [("111111111",), LEFT_PADDED, ("1100111", "0000000")])
def test_other_code_reads_the_mask_of_eager_attention(create, masks):
    padding = prompts(*masks)["attention_mask"]
    hidden = torch.empty(*padding.shape, 0, device=DEVICE, dtype=torch.float16)
    ours, eager = (
        create(small_config("mistral", attn_implementation=name), hidden, padding, None)
        for name in ("nereid", "eager")
    )
    assert (ours.shape, ours.dtype, ours.device) == (eager.shape, eager.dtype, eager.device)
    assert torch.equal(ours, eager)


def test_a_mask_takes_no_memory_until_it_is_read():
    hidden = torch.empty(1, 2**20, 0, device=DEVICE)  # Its mask would take 4 TiB.
    config = small_config("mistral", attn_implementation="nereid")
    for create in (create_causal_mask, create_sliding_window_causal_mask):
        assert create(config, hidden, None, None).to(DEVICE).shape == (1, 1, 2**20, 2**20)


def test_a_hook_that_writes_the_mask_is_obeyed():
    def hide_the_second_key(module, args, kwargs):
        kwargs["attention_mask"][..., 1] = -torch.inf

    model = small_model()
    model.model.layers[1].register_forward_pre_hook(hide_the_second_key, with_kwargs=True)
    assert_outputs_alike(model, **prompts("1111"))


DOCUMENTS = [[5, 6, 7], [8], [9, 10, 11, 12, 13, 14, 15, 16]]


def flattened(**options):
    collate = transformers.DataCollatorWithFlattening(**options)
    batch = collate([{"input_ids": each} for each in DOCUMENTS])
    del batch["labels"]
    return {
        name: each.to(DEVICE) if torch.is_tensor(each) else each for name, each in batch.items()
    }


def each_alone(model):
    return torch.cat([model(integers([each], torch.int64))[0] for each in DOCUMENTS], 1)


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("has_offsets, has_positions", [(True, True), (True, False), (False, True)])
def test_packed_documents_stay_apart(model_type, has_offsets, has_positions, use_cache):
    model = small_model(model_type)
    alone = each_alone(model)
    batch = flattened(return_flash_attn_kwargs=has_offsets, return_position_ids=has_positions)
    assert_near(patch(model)(**batch, use_cache=use_cache).logits, alone, TOLERANCE)


def test_packed_documents_stay_apart_in_an_encoder():
    model = small_model("modernbert", transformers.AutoModel)
    alone = each_alone(model)
    assert_near(patch(model)(**flattened(return_flash_attn_kwargs=True))[0], alone, TOLERANCE)


@pytest.mark.parametrize(
    "model_type, kind",
    [
        ("gpt2", transformers.AutoModelForCausalLM),
        ("bert", transformers.AutoModel),
    ],
)
def test_positions_alone_keep_documents_apart_under_other_masks(model_type, kind):
    model = small_model(model_type, kind)
    alone = each_alone(model)
    assert_near(patch(model)(**flattened())[0], alone, TOLERANCE)


@pytest.mark.parametrize("extra", ["mask of ones", "static cache", "later start", "read mask"])
def test_positions_keep_documents_apart_with(extra):
    model, batch = small_model(), flattened()
    alone = each_alone(model)
    if extra == "mask of ones":
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    elif extra == "static cache":
        batch["past_key_values"] = transformers.StaticCache(model.config, 20)
    elif extra == "later start":
        batch["position_ids"] += 2
    else:
        model.model.layers[0].register_forward_pre_hook(
            lambda _, args, kwargs: kwargs["attention_mask"].sum() and None, with_kwargs=True
        )
    assert_near(patch(model)(**batch).logits, alone, TOLERANCE)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, positions):
        return self.model(tokens, position_ids=positions).logits


def compiled(module, inputs):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend="eager")


def exported(module, inputs):
    return torch.export.export(module, inputs).module()


def captured(module, inputs):
    def replay(*new):
        torch._foreach_copy_(inputs, new)
        graph.replay()
        return out

    module(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = module(*inputs)
    return replay


@pytest.mark.parametrize("record", [compiled, exported, pytest.param(captured, marks=needs_gpu)])
def test_a_graph_of_one_document_also_keeps_several_apart(record):
    model, batch = small_model(num_hidden_layers=1), flattened()
    tokens, packed = batch["input_ids"], batch["position_ids"]
    rising = torch.arange(tokens.shape[1], device=DEVICE)[None]
    together, alone = model(tokens).logits, each_alone(model)
    graph = record(Logits(patch(model)), (tokens.clone(), rising.clone()))
    assert_near(graph(tokens, rising), together, TOLERANCE)
    assert_near(graph(tokens, packed), alone, TOLERANCE)


def test_a_mask_that_is_used_again_follows_the_positions():
    model, batch = small_model(), flattened()
    tokens, alone = batch["input_ids"], each_alone(model)
    positions = torch.arange(tokens.shape[1], device=DEVICE)[None]
    mask = create_causal_mask(patch(model).config, model.model.embed_tokens(tokens), None, None)
    model(tokens, mask, positions)
    assert_near(
        model(tokens, mask, positions.copy_(batch["position_ids"])).logits, alone, TOLERANCE
    )


@pytest.mark.parametrize(
    "positions, mask",
    [
        ([0, 1, 5, 6], None),
        ([0, 1, 1, 2], None),
        ([0, 1, 0, 2], [[1, 1, 0, 1]]),
        ([0, 0, 1, 1], [[[[0.0, 0.0, 0.0, 0.0]]]]),
    ],
    ids=["gap", "repeat", "padding", "user's mask"],
)
def test_odd_positions_that_begin_no_document(positions, mask):
    tokens, mask = prompts("1111")["input_ids"], mask and torch.tensor(mask, device=DEVICE)
    positions = integers([positions], torch.int64)
    assert_outputs_alike(
        small_model(), input_ids=tokens, position_ids=positions, attention_mask=mask
    )


def test_positions_of_several_axes_begin_no_document():
    def give_a_grid(module, args, kwargs):
        return args, kwargs | {"position_ids": integers([[[0, 0, 1, 1]], [[0, 1, 0, 1]]])}

    model = small_model()
    model.model.layers[0].self_attn.register_forward_pre_hook(give_a_grid, with_kwargs=True)
    assert_outputs_alike(model, **prompts("1111"))


class HostReads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("__bool__", "__int__", "item", "tolist", "nonzero")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("drafts", [[3], [3, 3, 4]])
def test_only_a_prompt_waits_for_its_positions_and_only_once(is_static, drafts):
    def run(model):
        cache = transformers.StaticCache(model.config, 20) if is_static else None
        with HostReads() as prompt:
            cache = model(tokens[:, :3], past_key_values=cache).past_key_values
        with HostReads() as step:
            logits = model(tokens[:, 3:], None, integers([drafts]), past_key_values=cache).logits
        return logits, (prompt.count, step.count)

    model, tokens = small_model(), prompts("1" * (3 + len(drafts)))["input_ids"]
    wanted, _ = run(model)
    patch(model)(tokens)
    logits, reads = run(model)
    assert_near(logits, wanted, TOLERANCE)
    assert reads == (0 if is_static else 1, 0)


@pytest.mark.parametrize(
    "words, batch, query_offsets, key_offsets",
    [
        ("together", 1, [0, 1, 4], None),
        ("batch of 1", 2, [0, 4, 8], [0, 4, 8]),
        ("must be equal", 1, [0, 1, 4], [0, 2, 4]),
        ("must be equal", 1, [0, 1, 4], [0, 4]),
        ("rise from 0", 1, [0, 1, 3], [0, 1, 3]),
        ("rise from 0", 1, [0, 3, 2, 4], [0, 3, 2, 4]),
    ],
)
def test_offsets_that_do_not_divide_the_tokens_are_refused(
    words, batch, query_offsets, key_offsets
):
    offsets = {"cu_seq_lens_q": integers(query_offsets)}
    offsets["cu_seq_lens_k"] = key_offsets and integers(key_offsets)
    with pytest.raises(nereid.Error, match=words):
        patch(small_model())(**prompts(*batch * ["1111"]), **offsets)
