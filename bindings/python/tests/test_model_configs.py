"""`nereid info --model` describes the attention layers that transformers builds, or refuses.

Each type's own config is tried by default. `--all-models` also changes or leaves out each setting
that may bear on attention. Add `-s` to see the counts.
"""

import collections
import json
import subprocess
from pathlib import Path

import pytest
import transformers
from transformers.models.auto import modeling_auto

import nereid
from models.built_layers import built_layers
from models.config_variants import variants

COMMAND = Path(nereid.__file__).with_name("_command")
CAUSAL = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
WITH_PICTURES = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "llava", "mistral3")
# Neither has a config without the three models that it joins.
WITHOUT_DEFAULTS = ("musicgen", "musicgen_melody")
# What a refusal may name, for a file from which transformers can build attention layers.
CAUSES = ("is_encoder_decoder", "model_type", "gives no", "num_key_value_heads")


def kinds(layers, names):
    return {tuple((name, layer[name]) for name in names) for layer in layers}


def truth_of(model_type, folder):
    is_causal = model_type in CAUSAL
    auto = (
        transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    )
    config = transformers.AutoConfig.from_pretrained(folder)
    layers = built_layers(auto, config)
    # The probe misses their windows: Doge makes its own mask, and Moshi's eager attention has none.
    if model_type in ("doge", "moshi"):
        layers = [layer | {"window": config.sliding_window} for layer in layers]
    return layers


def outcome(model_type, folder):
    """A wrong description fails."""
    result = subprocess.run([COMMAND, "info", "--model", folder, "--json"], capture_output=True)
    message = result.stderr.decode()
    assert result.returncode in (0, 2), message
    try:
        wanted = truth_of(model_type, folder)
    except Exception:  # Nereid has had no part in it.
        return "cannot be built"
    if result.returncode != 0:
        assert not wanted or any(cause in message for cause in CAUSES), message
        return "refused" if wanted else "without attention"
    assert wanted, "it has no attention layers"
    # The probe sees only one side of a window that reaches both ways.
    names = [name for name in wanted[0] if name != "window" or wanted[0].get("causal", True)]
    assert kinds(json.loads(result.stdout), names) == kinds(wanted, names)
    return "right"


@pytest.mark.filterwarnings("ignore")
def test_every_type(tmp_path, request):
    outcomes, wrong = collections.defaultdict(list), {}
    for model_type in (*CAUSAL, *WITH_PICTURES):
        if model_type in WITHOUT_DEFAULTS:
            continue
        seen = set()
        for name, settings in variants(model_type, request.config.getoption("--all-models")):
            text = json.dumps(settings, sort_keys=True)
            if text in seen:
                continue
            seen.add(text)
            (tmp_path / "config.json").write_text(text)
            try:
                outcomes[outcome(model_type, tmp_path)].append(model_type)
            except AssertionError as error:
                wrong[model_type, name] = str(error)
    for name, types in outcomes.items():
        print(f"\n{name}: {len(types)} files of {len(set(types))} types:", *dict.fromkeys(types))
    assert not wrong
    assert len(set(outcomes["right"])) >= 150
