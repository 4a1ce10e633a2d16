"""Small models with random weights, prompts for them, and comparisons with stock attention."""

import contextlib
import copy
from unittest import mock

import torch
import transformers

import nereid
from nereid.transformers import patch
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, assert_near, integers

LEFT_PADDED = ("111111111", "000011111", "000000001")
RIGHT_PADDED = ("1111111", "1111000")
TOLERANCE = 5e-4

WINDOW = {"sliding_window": 6}
ALTERNATING = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
OWN_SETTINGS = {
    "gemma2": {**ALTERNATING, "attn_logit_softcapping": 2.0},
    "gemma3_text": ALTERNATING,
    "gpt_oss": {**ALTERNATING, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {
        "attention_chunk_size": 4,
        "no_rope_layers": [1, 0],
        "num_local_experts": 2,
        "intermediate_size_mlp": 64,
    },
    "mistral": WINDOW,
    "mixtral": {"num_local_experts": 2},
    "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2},
    "phi3": {"partial_rotary_factor": 0.5},
    "qwen2": {**ALTERNATING, "use_sliding_window": True},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 32},
    "t5": {"d_kv": DIM, "d_ff": 64, "num_decoder_layers": 2, "decoder_start_token_id": 0},
}


def small_config(model_type="llama", **changes):
    """Its weights are large enough that attention decides its tokens."""
    settings = {
        "vocab_size": 100,
        "hidden_size": Q_HEADS * DIM,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": Q_HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": DIM,
        "initializer_range": 0.1,
        "tie_word_embeddings": False,
        "pad_token_id": 0,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    settings |= OWN_SETTINGS.get(model_type, {}) | changes
    return transformers.AutoConfig.for_model(model_type, **settings)


def small_model(model_type="llama", kind=transformers.AutoModelForCausalLM, **changes):
    # Of transformers' own, only eager attention applies a soft cap.
    model = kind.from_config(small_config(model_type, **changes), attn_implementation="eager")
    return model.to(DEVICE).eval()


def prompts(*masks):
    mask = integers([[int(digit) for digit in row] for row in masks], torch.int64)
    return {"input_ids": torch.randint_like(mask, 1, 100) * mask, "attention_mask": mask}


def patched_copy(model):
    return patch(copy.deepcopy(model))


def assert_outputs_alike(model, seen=..., **inputs):
    assert_near(patched_copy(model)(**inputs)[0][seen], model(**inputs)[0][seen], TOLERANCE)


def assert_generates_alike(model, inputs, new_tokens=5, compiles=False, **options):
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    options |= {"max_new_tokens": new_tokens, **inputs}
    stock = model.generate(**options, disable_compile=True)
    patched = patched_copy(model).generate(**options, disable_compile=not compiles)
    assert torch.equal(patched.sequences, stock.sequences)
    assert_near(torch.stack(patched.logits), torch.stack(stock.logits), TOLERANCE)
    return patched.sequences


@contextlib.contextmanager
def nereids_calls():
    """Gives the names of the operations that run, in order."""
    calls = mock.Mock()
    spies = {name: getattr(calls, name) for name in ("rope", "flash_attention", "attention_step")}
    for name, spy in spies.items():
        spy.side_effect = getattr(nereid, name)
    names = []
    with mock.patch.multiple(nereid, **spies):
        yield names
    names += [name for name, _, _ in calls.mock_calls]
