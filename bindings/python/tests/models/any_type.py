"""A tiny model of any type that transformers has, made by shrinking the type's default config."""

import torch
import transformers

from support import DEVICE, DIM, KV_HEADS, Q_HEADS

HIDDEN = Q_HEADS * DIM
MAX_PARAMETERS = 60_000_000


def each(value, names):
    return dict.fromkeys(names.split(), value)


# A config takes those of these that it has. Most types then share their kernels.
SIZES = {
    **each(HIDDEN, "hidden_size d_model n_embd dim embed_dim emb_dim embedding_size"),
    **each(HIDDEN, "word_embed_proj_dim lru_width attention_hidden_size"),
    **each(Q_HEADS, "num_attention_heads n_head n_heads num_heads attention_heads"),
    **each(Q_HEADS, "encoder_attention_heads decoder_attention_heads swa_num_attention_heads"),
    **each(KV_HEADS, "num_key_value_heads swa_num_key_value_heads num_global_key_value_heads"),
    **each(DIM, "head_dim d_kv kv_channels v_head_dim global_head_dim swa_head_dim"),
    **each(DIM // 2, "qk_rope_head_dim qk_nope_head_dim rotary_dim kv_lora_rank q_lora_rank"),
    **each(2, "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers"),
    **each(2, "num_decoder_layers num_encoder_layers"),
    **each(64, "intermediate_size ffn_dim d_ff dff n_inner hidden_dim ffn_hidden_size"),
    **each(64, "encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp dense_intermediate_size"),
    **each(32, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    **each(32, "expert_ffn_hidden_size moe_shared_expert_intermediate_size"),
    **each(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **each(2, "num_experts_per_tok moe_k moe_topk top_k_experts"),
    **each(1, "n_group topk_group first_k_dense_replace num_dense_layers"),
    **each(4, "sliding_window attention_chunk_size local_attention sliding_window_size"),
    **each(128, "vocab_size vocab_size_per_layer_input decoder_vocab_size"),
    **each(4, "index_topk"),
    # State-space and linear-attention layers.
    **each(8, "mamba_n_heads mamba_num_heads mamba_d_state ssm_state_size state_size"),
    **each(8, "mamba_chunk_size chunk_size"),
    **each(1, "mamba_n_groups n_groups"),
    **each(64, "mamba_d_head mamba_head_dim"),
    **each(2, "linear_num_key_heads linear_num_value_heads linear_num_heads"),
    **each(16, "linear_key_head_dim linear_value_head_dim linear_head_dim"),
    **each(0, "pad_token_id num_kv_shared_layers num_nextn_predict_layers"),
    **each(1, "bos_token_id decoder_start_token_id"),
    **each(2, "eos_token_id"),
}

# What the rules above leave inconsistent, or without an attention layer.
HYBRID = ["linear_attention", "full_attention"]
ROTARY = {"rope_type": "default", "rope_theta": 10000.0}
SECTIONS = {"mrope_section": [12, 12, 8]}
TWO_INPUTS = {"attention_hidden_size": 2 * HIDDEN}
OWN_SETTINGS = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": ROTARY | SECTIONS}},
    "dbrx": {"attn_config": {"kv_n_heads": KV_HEADS, "rope_theta": 10000.0, "clip_qkv": 8.0}},
    "dots1": {"n_shared_experts": 1},
    "esmc": {"num_key_value_heads": Q_HEADS},
    "falcon_h1": {"mamba_d_ssm": 2 * HIDDEN},
    "gemma4_text": {"global_head_dim": DIM},
    "gemma4_unified_text": {"global_head_dim": DIM},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": HYBRID},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"num_experts_per_token": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": DIM // 2, "zero_expert_num": 2},
    "luke": {"entity_vocab_size": 128},
    "mamba2": {"num_heads": 8},
    "qwen4_exp_text": {
        **each(2, "indexer_n_heads indexer_compress_ratio"),
        "indexer_kv_heads": 1,
        "indexer_head_dim": DIM,
        "indexer_budget": 4,
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "attention_window_size": 4},
    "reformer": {"axial_pos_embds_dim": [HIDDEN // 2] * 2},
    "t5": {"decoder_start_token_id": 0},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["hybrid"] * 2, "attention_head_dim": DIM} | TWO_INPUTS,
    "zamba2": {"layers_block_type": ["linear_attention", "hybrid"]} | TWO_INPUTS,
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(default):
    """The arguments that make a tiny config of the same class."""
    stored = default.to_dict()
    settings = {name: value for name, value in SIZES.items() if name in stored}
    for name in ("sliding_window", "attention_chunk_size", "q_lora_rank"):
        if not stored.get(name):
            settings.pop(name, None)
    if "kv_lora_rank" in stored:  # MLA has a KV head for each query head, and derives its head dim.
        settings["num_key_value_heads"] = Q_HEADS
        settings.pop("head_dim", None)
    if kinds := list(dict.fromkeys(stored.get("layer_types") or ())):
        settings["layer_types"] = (kinds * 2)[:2]
    for name in default.sub_configs:
        if (part := getattr(default, name, None)) is not None:
            settings[name] = {"model_type": part.model_type} | shrunk(part)
    return settings | OWN_SETTINGS.get(default.model_type, {})


def tiny_config(model_type, **changes):
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind(**shrunk(kind()) | changes)


def tiny_model(kind, config):
    """With eager attention. Every weight is random, and large enough that attention matters."""
    with torch.device("meta"):
        parameters = kind.from_config(config, attn_implementation="eager").num_parameters()
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"it still has {parameters} parameters")
    model = kind.from_config(config, attn_implementation="eager", dtype=torch.float32)
    for weight in model.requires_grad_(False).parameters():
        if weight.is_floating_point():
            weight += 0.05 * torch.randn_like(weight)
    return model.to(DEVICE).eval()
