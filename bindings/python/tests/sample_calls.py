"""One small call of each operation, as a function of its tensors alone."""

from collections.abc import Callable
from typing import NamedTuple

import torch

import nereid
from gptq_support import quantize
from nereid.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from support import DIM, KV_HEADS, Q_HEADS, SIZES, heads, integers, normal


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
