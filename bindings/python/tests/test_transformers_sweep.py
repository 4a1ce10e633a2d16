"""Every type of language model gives the results of its eager attention, or is refused.

A sample runs by default, and all with `--all-models`. Add `-s` to see each type's outcome.
"""

import collections
import copy

import pytest
import torch
import transformers
from transformers.models.auto import modeling_auto

import nereid
from models import nereids_calls, patched_copy, prompts
from models.any_type import tiny_config, tiny_model

KINDS = {
    "causal": (transformers.AutoModelForCausalLM, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    "masked": (transformers.AutoModelForMaskedLM, modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
    "seq2seq": (
        transformers.AutoModelForSeq2SeqLM,
        modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    ),
}
SERVED, REFUSED, UNUSED, UNBUILT = (
    "served",
    "refused",
    "never calls Nereid",
    "cannot be built small",
)


@torch.no_grad()
def logits(kind, model, inputs):
    if kind == "masked":
        return model(**inputs).logits[inputs["attention_mask"].bool()]
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(**inputs, **options, min_new_tokens=3, max_new_tokens=3, use_cache=True)
    return torch.stack(result.logits)


def outcome(kind, model_type):
    """Tries `patch` and the name, on a padded batch. A wrong result fails."""
    torch.manual_seed(0)
    auto = KINDS[kind][0]
    inputs = prompts("111111111", "000011111" if kind == "causal" else "111110000")
    try:
        config = tiny_config(model_type)
        if kind == "causal" and hasattr(config, "is_decoder"):
            config.is_decoder = True
        stock = tiny_model(auto, copy.deepcopy(config))
        wanted = logits(kind, stock, inputs)
    except Exception:  # Nereid has had no part in it.
        return UNBUILT

    def by_name():
        model = auto.from_config(config, attn_implementation="nereid", dtype=stock.dtype)
        model.load_state_dict(stock.state_dict())
        return model.to(stock.device).eval()

    found = set()
    for make in (lambda: patched_copy(stock), by_name):
        try:
            with nereids_calls() as calls:
                result = logits(kind, make(), inputs)
        except nereid.Unsupported:
            continue
        torch.testing.assert_close(result, wanted, rtol=0, atol=1e-3 * wanted.std().item())
        found.add(SERVED if "flash_attention" in calls else UNUSED)
    return SERVED if SERVED in found else UNUSED if found else REFUSED


@pytest.mark.parametrize(
    "kind, model_type, wanted",
    [
        ("causal", "cohere2", SERVED),  # Windows, and layers with no rotary.
        ("causal", "deepseek_v3", SERVED),  # MLA.
        ("causal", "deepseek_v32", SERVED),  # Each query has its own list of keys.
        ("causal", "diffllama", SERVED),  # It attends twice in a layer.
        ("causal", "gemma4_text", SERVED),
        ("causal", "gpt_neox", SERVED),  # Partial rotary.
        ("causal", "jamba", SERVED),  # Beside state-space layers.
        ("causal", "opt", SERVED),  # It scales its own queries.
        ("causal", "bloom", REFUSED),
        ("causal", "mamba", UNUSED),
        ("masked", "roberta", SERVED),
        ("masked", "deberta-v2", REFUSED),
        ("seq2seq", "bart", SERVED),
    ],
)
def test_a_sample(kind, model_type, wanted):
    assert outcome(kind, model_type) == wanted


@pytest.mark.parametrize("kind, least", [("causal", 140), ("masked", 25), ("seq2seq", 25)])
def test_every_type(kind, least, request):
    if not request.config.getoption("--all-models"):
        pytest.skip("needs --all-models")
    types, wrong = collections.defaultdict(list), {}
    for model_type in KINDS[kind][1]:
        try:
            types[outcome(kind, model_type)].append(model_type)
        except Exception as error:
            wrong[model_type] = error
    for name, each in types.items():
        print(f"\n{kind}, {name}, {len(each)}:", *each)
    assert not wrong
    assert len(types[SERVED]) >= least
