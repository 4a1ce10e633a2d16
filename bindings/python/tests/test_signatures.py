"""Each drop-in has its original's parameters, in its order and with its defaults."""

import inspect

import pytest

import nereid
from nereid import flash_attn as fa2
from nereid import flash_attn_interface as fa3
from nereid.flash_attn import bert_padding
from nereid.flash_attn.layers import rotary

SHARED = (
    "dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
    "alibi_slopes=None, deterministic=False, return_attn_probs=False"
)
DESCALES = "q_descale=None, k_descale=None, v_descale=None"
LOCAL = "window_size=(-1, -1), attention_chunk=0, softcap=0.0"
SHARED_3 = (
    f"softmax_scale=None, causal=False, qv=None, {DESCALES}, {LOCAL}, num_splits=1, "
    "pack_gqa=None, deterministic=False, sm_margin=0, return_attn_probs=False"
)
LENGTHS = "cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
SIGNATURES = {
    fa2.flash_attn_func: f"q, k, v, {SHARED}",
    fa2.flash_attn_varlen_func: f"q, k, v, {LENGTHS}, {SHARED}, block_table=None",
    fa2.flash_attn_qkvpacked_func: f"qkv, {SHARED}",
    fa2.flash_attn_kvpacked_func: f"q, kv, {SHARED}",
    fa2.flash_attn_varlen_qkvpacked_func: f"qkv, cu_seqlens, max_seqlen, {SHARED}",
    fa2.flash_attn_varlen_kvpacked_func: f"q, kv, {LENGTHS}, {SHARED}",
    fa2.flash_attn_with_kvcache: (
        "q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, "
        "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
        "rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False"
    ),
    bert_padding.unpad_input: "hidden_states, attention_mask, unused_mask=None",
    bert_padding.unpad_input_for_concatenated_sequences: "hidden_states, attention_mask_in_length",
    bert_padding.pad_input: "hidden_states, indices, batch, seqlen",
    rotary.apply_rotary_emb: (
        "x, cos, sin, interleaved=False, inplace=False, seqlen_offsets=0, cu_seqlens=None, "
        "max_seqlen=None"
    ),
    rotary.apply_rotary_emb_qkv_: (
        "qkv, cos, sin, cos_k=None, sin_k=None, interleaved=False, seqlen_offsets=0, "
        "num_heads_q=None"
    ),
    rotary.apply_rotary_emb_kv_: "kv, cos, sin, interleaved=False, seqlen_offsets=0",
    rotary.RotaryEmbedding: "dim, base=10000.0, interleaved=False, scale_base=None, device=None",
    rotary.RotaryEmbedding.forward: (
        "self, qkv, kv=None, seqlen_offset=0, max_seqlen=None, num_heads_q=None"
    ),
    fa3.flash_attn_func: f"q, k, v, {SHARED_3}",
    fa3.flash_attn_varlen_func: f"q, k, v, {LENGTHS}, seqused_q=None, seqused_k=None, {SHARED_3}",
    fa3.flash_attn_qkvpacked_func: (
        f"qkv, softmax_scale=None, causal=False, {DESCALES}, {LOCAL}, deterministic=False, "
        "num_heads_q=None, sm_margin=0, return_attn_probs=False"
    ),
    fa3.flash_attn_with_kvcache: (
        "q, k_cache, v_cache, k=None, v=None, qv=None, rotary_cos=None, rotary_sin=None, "
        "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, page_table=None, "
        "cu_seqlens_q=None, cu_seqlens_k_new=None, max_seqlen_q=None, rotary_seqlens=None, "
        f"{DESCALES}, softmax_scale=None, causal=False, {LOCAL}, rotary_interleaved=True, "
        "scheduler_metadata=None, num_splits=0, pack_gqa=None, sm_margin=0, "
        "return_softmax_lse=False"
    ),
    fa3.flash_attn_combine: "out_partial, lse_partial, out=None, out_dtype=None",
    nereid.scaled_dot_product_attention: (
        "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, "
        "enable_gqa=False"
    ),
    nereid.triton_rotate_half_: "qk, position_ids, config=None",
}


@pytest.mark.parametrize("function", SIGNATURES)
def test_the_signatures_are_the_originals(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [str(each.replace(annotation=each.empty)) for each in parameters]
    assert ", ".join(plain) == SIGNATURES[function]
