"""One small call of each operation, as a function of its tensors alone."""

from collections.abc import Callable
from typing import NamedTuple

import torch

import nereid
from gptq_support import quantize
from nereid import flash_attn_interface as fa3
from nereid.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from nereid.flash_attn.layers import rotary as rotary_layers
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, SIZES, heads, integers, normal


class Operation(NamedTuple):
    call: Callable  # It returns a list of tensors.
    make_inputs: Callable
    written: tuple  # Indices of inputs.


OPERATIONS = {}


def operation(make_inputs, written=()):
    def register(call):
        OPERATIONS[call.__name__] = Operation(call, make_inputs, written)
        return call

    return register


def floats(*shape):
    return normal(*shape, dtype=torch.float32)


def packed(tokens):
    return [each[0].clone() for each in heads(1, tokens, tokens)]


def pages():
    return normal(2, KV_HEADS, 16, DIM), normal(2, KV_HEADS, 16, DIM)


PLAN = nereid.PagedPlan(nereid.PagedShape(**SIZES, shared_prefixes=True))
FREQUENCIES = nereid.RopeFrequencies(DIM, 500000, nereid.Llama3Scaling())
FUNCTION = nereid.ScoreFunction(
    score="return score + table(head, key);", tensors={"table": (torch.float32, 2)}
)


@operation(lambda: [*heads(1, 3, 3)[:2], integers([1, 5, 9])], written=(0, 1))
def rope(q, k, positions):
    nereid.rope(q, k, nereid.Rotary(positions, frequencies=FREQUENCIES))
    return []


@operation(lambda: [*heads(1, 3, 3)[:2] * 2, floats(3, DIM // 2), floats(3, DIM // 2)], (2, 3))
def rope_by_tables(q, k, q_out, k_out, cos, sin):
    nereid.rope(q, k, nereid.Rotary(cos=cos, sin=sin), q_out=q_out, k_out=k_out)
    return []


@operation(lambda: [normal(1, 3, 2, Q_HEADS, DIM), integers([[1, 5, 9]])], written=(0,))
def triton_rotate_half_(qk, positions):
    nereid.triton_rotate_half_(qk, positions)
    return []


@operation(lambda: [*heads(1, 3, 5), normal(1, 3, Q_HEADS, DIM), floats(1, Q_HEADS, 3)], (3, 4))
def flash_attention_into(q, k, v, out, lse):
    nereid.flash_attention(q, k, v, out=out, lse=lse, causal=True)
    return []


@operation(
    lambda: [*heads(1, 3, 5), floats(Q_HEADS), normal(1, 1, 3, 5), floats(4, 5), floats(Q_HEADS)]
)
def flash_attention_scored(q, k, v, slopes, bias, table, sinks):
    scoring = nereid.Scoring(0.0, slopes, bias, FUNCTION, [table], sinks=sinks)
    return [nereid.flash_attention(q, k, v, scoring=scoring)]


@operation(lambda: [each for _ in "ab" for each in (normal(3, Q_HEADS, DIM), floats(3, Q_HEADS))])
def merge(out_a, lse_a, out_b, lse_b):
    return [nereid.merge([(out_a, lse_a), (out_b, lse_b)])]


@operation(lambda: [*packed(2), *pages(), integers([4, 25])], written=(0, 3, 4))
def append(q, k, v, k_cache, v_cache, slots):
    rotary = nereid.Rotary(slots, frequencies=FREQUENCIES)
    nereid.append(PLAN, k, v, (k_cache, v_cache), slots, rotary=rotary, q=q)
    return []


@operation(lambda: [packed(2)[0], *pages(), integers([[0], [1]]), integers([5, 10])])
def paged_attention(q, k_cache, v_cache, table, lengths):
    return [nereid.paged_attention(PLAN, q, (k_cache, v_cache), table, lengths)]


@operation(
    lambda: [*packed(2), *pages(), integers([[0], [1]]), integers([5, 10]), normal(DIM)], (3, 4)
)
def attention_step(q, k, v, k_cache, v_cache, table, lengths, weights):
    cache, rotary = (k_cache, v_cache), nereid.Rotary(frequencies=FREQUENCIES)
    rest = dict(rotary=rotary, q_norm=weights, k_norm=weights)
    return [nereid.attention_step(PLAN, q, k, v, cache, table, lengths, **rest)]


@operation(lambda: [packed(2)[0], *pages(), integers([[0, 1], [0, 1]]), integers([20, 30])])
def shared_prefixes(q, k_cache, v_cache, table, lengths):
    nereid.find_shared_prefixes(PLAN, table, lengths)
    cache = k_cache, v_cache
    return [nereid.paged_attention(PLAN, q, cache, table, lengths, shared_prefixes=True)]


def weights():
    return nereid.pack_weights(nereid.GptqTensors(**quantize(normal(256, 64))[0]))


FORMAT = weights().format


@operation(lambda: [normal(3, 256), weights().data, normal(64)])
def quantized_linear(x, data, bias):
    return [nereid.quantized_linear(x, nereid.PackedWeights(data, FORMAT), bias)]


@operation(lambda: list(heads(1, 3, 5)))
def dense_drop_in(q, k, v):
    return list(flash_attn_func(q, k, v, causal=True, return_attn_probs=True)[:2])


@operation(lambda: [*packed(5), integers([0, 2, 5])])
def packed_drop_in(q, k, v, offsets):
    return [flash_attn_varlen_func(q, k, v, offsets, offsets, 3, 3, causal=True)]


@operation(lambda: [*heads(2, 1, 1), *heads(2, 0, 16)[1:], integers([3, 8])], written=(3, 4))
def appending_drop_in(q, k, v, k_cache, v_cache, lengths):
    return [flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=lengths)]


@operation(lambda: [*heads(2, 1, 16), integers([3, 8])])
def cache_drop_in(q, k_cache, v_cache, lengths):
    return [flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=lengths)]


@operation(lambda: [each.transpose(1, 2) for each in heads(1, 3, 3)])
def sdpa(q, k, v):
    return [nereid.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)]


@operation(lambda: list(heads(1, 3, 5)))
def fa3_dense(q, k, v):
    return list(fa3.flash_attn_func(q, k, v, causal=True, return_attn_probs=True))


@operation(lambda: [torch.cat(heads(1, 3, 3), 2)])
def fa3_stacked_in_chunks(qkv):
    return [fa3.flash_attn_qkvpacked_func(qkv, attention_chunk=2, num_heads_q=Q_HEADS)]


@operation(lambda: [*packed(5), integers([0, 2, 5]), integers([1, 2])])
def fa3_packed(q, k, v, offsets, used):
    options = dict(seqused_k=used, causal=True, return_attn_probs=True)
    return list(fa3.flash_attn_varlen_func(q, k, v, offsets, offsets, 3, 3, **options))


@operation(lambda: [*heads(2, 1, 1), *heads(2, 0, 16)[1:], integers([3, 8])], written=(3, 4))
def fa3_appending(q, k, v, k_cache, v_cache, lengths):
    options = dict(cache_seqlens=lengths, return_softmax_lse=True)
    return list(fa3.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, **options)[:2])


def tables(rows=16):
    return normal(rows, DIM // 2), normal(rows, DIM // 2)


@operation(
    lambda: [
        *packed(3),
        *heads(2, 0, 16)[1:],
        *tables(),
        *map(integers, ([3, 8], [0, 1, 3], [[1], [0]])),
    ],
    written=(3, 4),
)
def fa3_appending_packed(q, k, v, k_cache, v_cache, cos, sin, lengths, offsets, table):
    options = dict(rotary_cos=cos, rotary_sin=sin, cache_seqlens=lengths, page_table=table)
    options |= dict(cu_seqlens_q=offsets, cu_seqlens_k_new=offsets, max_seqlen_q=2, causal=True)
    return [fa3.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, **options)]


@operation(lambda: [*heads(2, 1, 16), integers([3, 8])])
def fa3_cache_in_chunks(q, k_cache, v_cache, lengths):
    options = dict(cache_seqlens=lengths, attention_chunk=3, return_softmax_lse=True)
    return list(fa3.flash_attn_with_kvcache(q, k_cache, v_cache, **options)[:2])


@operation(lambda: [*heads(1, 3, 5), normal(1, 3, Q_HEADS, DIM)])
def fa3_mla(q, k, v, qv):
    return [fa3.flash_attn_func(q, k, v, qv=qv, causal=True)]


@operation(
    lambda: [
        *(each.to(torch.int8) for each in heads(2, 1, 16)),  # torch cannot add or negate fp8.
        *floats(2, 2, KV_HEADS).abs(),
        integers([3, 8]),
    ]
)
def fa3_descaled_cache(q, k_cache, v_cache, q_descale, kv_descale, lengths):
    """torch applies the values' descale, and so serves one of its own that Nereid would refuse."""
    q, k_cache, v_cache = [each.to(torch.float8_e4m3fn) for each in (q, k_cache, v_cache)]
    descales = dict(q_descale=q_descale, k_descale=kv_descale, v_descale=kv_descale)
    return [fa3.flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=lengths, **descales)]


def parts(splits):
    return [normal(splits, 1, 3, Q_HEADS, DIM), floats(splits, 1, 3, Q_HEADS)]


@operation(lambda: parts(17))  # More than one launch merges.
def fa3_combine(outs, lses):
    return list(fa3.flash_attn_combine(outs, lses))


@operation(lambda: [*parts(2), normal(1, 3, Q_HEADS, DIM)], written=(2,))
def fa3_combine_into(outs, lses, out):
    return [fa3.flash_attn_combine(outs, lses, out)[1]]


@operation(lambda: [normal(2, 3, Q_HEADS, DIM), *tables(), integers([1, 5])])
def rotary_layer(x, cos, sin, starts):
    return [rotary_layers.apply_rotary_emb(x, cos, sin, seqlen_offsets=starts)]


@operation(lambda: [packed(5)[0], *tables(), integers([0, 2, 5])], written=(0,))
def rotary_layer_packed(x, cos, sin, offsets):
    rotary_layers.apply_rotary_emb(x, cos, sin, inplace=True, cu_seqlens=offsets)
    return []


@operation(lambda: [normal(1, 3, 3, Q_HEADS, DIM), *tables(), *tables()], written=(0,))
def rotary_layer_qkv(qkv, cos, sin, cos_k, sin_k):
    rotary_layers.apply_rotary_emb_qkv_(qkv, cos, sin, cos_k, sin_k, seqlen_offsets=2)
    return []


@operation(lambda: [normal(1, 3, 2, Q_HEADS, DIM), *tables()], written=(0,))
def rotary_layer_kv(kv, cos, sin):
    rotary_layers.apply_rotary_emb_kv_(kv, cos, sin)
    return []


EMBEDDING = rotary_layers.RotaryEmbedding(DIM, device=DEVICE)


@operation(lambda: [torch.cat(heads(1, 3, 3), 2), integers([4])], written=(0,))
def rotary_module(qkv, starts):
    EMBEDDING(qkv, seqlen_offset=starts, max_seqlen=16, num_heads_q=Q_HEADS)
    return []
