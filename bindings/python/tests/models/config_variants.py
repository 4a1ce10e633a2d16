"""The files that a type of model may have: as saved, or with one setting changed or left out."""

import copy
import json
import re

import transformers

# Settings that may bear on attention, and of those, the ones of other parts.
BEARS = re.compile(
    r"head|window|slid|swa|rope|rotary|sink|alibi|attn|attention|layer_types|block_type|kv_|qk_"
    r"|query|causal|is_decoder|position_embedding_type|per_layer_config|softcap|_architecture"
    r"|^hidden_size$|^n_embd$|^d_model$|^num_hidden_layers$"
)
OF_OTHER_PARTS = re.compile(
    r"drop|bias$|mamba|linear_|mlp_|mtp_|lm_head|index|output_|_scal|multiplier|_factor$|logit"
)
LAYER_RULES = re.compile("window|pattern|interval|every|layers|local|k_eq_v")
LANGUAGE_PARTS = ("text_config", "attn_config", "rope_parameters")

# What the default config lacks to build a model with attention.
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "num_hidden_layers": 2}
INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 256}
INDEXER |= {"indexer_budget": 64, "indexer_compress_ratio": 2}
COMPLETIONS = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {
        "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
    },
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "glm4_moe": {"head_dim": 128},
    "granitemoehybrid": HYBRID,
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128},
    "lfm2_moe": HYBRID | {"layer_types": ["conv", "full_attention"]},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "qwen4_exp": {"text_config": INDEXER},
    "qwen4_exp_text": INDEXER,
    "reformer": {"is_decoder": True},
    "xmod": {"default_language": "en_XX"},
}


def saved(config_class, settings, whole=False):
    return json.loads(config_class(**copy.deepcopy(settings)).to_json_string(use_diff=not whole))


def paths_in(settings):
    for name, value in settings.items():
        if name in LANGUAGE_PARTS and isinstance(value, dict):
            yield from ((name, *path) for path in paths_in(value))
        is_of_another = OF_OTHER_PARTS.search(name) and not re.search("rotary|attn_logit", name)
        if BEARS.search(name) and not is_of_another:
            yield (name,)


def other_values(name, value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value // 2 or 2]
    if isinstance(value, float):
        return [value / 2]
    if name == "layer_types" and value and "hybrid" not in value[0]:
        return [["sliding_attention", *value[1:]], ["full_attention"] * len(value)]
    if value is None:
        guesses = {"window": 96, "head_dim": 96, "heads": 2, "position": "rope", "softcap": 20.0}
        return [guess for word, guess in guesses.items() if word in name][:1]
    return []


def edited(settings, path, *value):
    """Without a value, the setting is left out."""
    part = settings = copy.deepcopy(settings)
    for name in path[:-1]:
        part = part[name]
    del part[path[-1]]
    if value:
        part[path[-1]] = value[0]
    return settings


def without_derived(settings):
    """As older releases saved it: with the rules for its layers, and not their outcome."""
    derived = ("layer_types", "no_rope_layers", "per_layer_config")
    return {
        name: without_derived(value) if name == "text_config" and value else value
        for name, value in settings.items()
        if name not in derived
    }


def with_few_layers(config_class, completion, base):
    """Only to save time."""
    few = {"num_hidden_layers": 12}
    if base.get("text_config"):
        few = {"text_config": few | completion.get("text_config", {})}
    elif "num_hidden_layers" in completion or "layers_block_type" in base or few.keys() - base:
        return base
    return saved(config_class, completion | few)


def variants(model_type, every):
    """Gives a name and the content of each file. Some are not valid for transformers either."""
    config_class = transformers.CONFIG_MAPPING[model_type]
    yield "default", saved(config_class, {})
    base = saved(config_class, COMPLETIONS.get(model_type, {}))
    yield "complete", base
    if not every:
        return
    yield "whole", saved(config_class, COMPLETIONS.get(model_type, {}), whole=True)
    base = with_few_layers(config_class, COMPLETIONS.get(model_type, {}), base)
    if base.get("is_encoder_decoder"):
        base |= {"is_encoder_decoder": False, "is_decoder": True}
    if base.get("use_sliding_window") is False:
        base |= {"use_sliding_window": True, "sliding_window": 96}
        base |= {"max_window_layers": 4} if "max_window_layers" in base else {}
    for style, settings in (("", base), ("old, ", without_derived(base))):
        yield f"{style}unchanged", settings
        for path in paths_in(settings):
            if style and not LAYER_RULES.search(path[-1]):
                continue
            name, value = ".".join(path), settings
            for step in path:
                value = value[step]
            yield f"{style}no {name}", edited(settings, path)
            for other in [*other_values(path[-1], value), None]:
                yield f"{style}{name}={str(other)[:40]}", edited(settings, path, other)
