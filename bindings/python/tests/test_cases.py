"""Small inputs with known answers, through every function that can express them."""

import math

import pytest
import torch

import nereid
from nereid.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, assert_near, counting, heads, integers, normal


def packed(q, k, v, **options):
    queries, keys = q.shape[1], k.shape[1]
    offsets = integers([0, queries]), integers([0, keys])
    return flash_attn_varlen_func(q[0], k[0], v[0], *offsets, queries, keys, **options)[None]


def stale_cache(q, k, v, **options):
    """The slots past the length hold NaN."""
    keys = k.shape[1]
    room = (0, 0, 0, 0, 0, 16 - keys % 16)
    k, v = (torch.nn.functional.pad(each, room, value=math.nan) for each in (k, v))
    return flash_attn_with_kvcache(q, k, v, cache_seqlens=integers([keys]), **options)


everywhere = pytest.mark.parametrize(
    "attend", [flash_attn_func, packed, flash_attn_with_kvcache, stale_cache]
)


def plan_for(**changes):
    shape = {"dtype": torch.float16, "q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}
    return nereid.PagedPlan(nereid.PagedShape(**shape | changes))


@everywhere
def test_rows_that_see_no_key_are_zero(attend):
    assert_near(attend(*counting(1, 5, 2), causal=True)[0, :, 0, 0], [0, 0, 0, 1, 1.5])


@everywhere
def test_causal_attention_with_a_past_aligns_bottom_right(attend):
    assert_near(attend(*counting(1, 2, 5), causal=True)[0, :, 0, 0], [2.5, 3])


@everywhere
def test_very_negative_scores_still_outweigh_the_mask(attend):
    q, k, v = counting(1, 1, 2)
    out = attend(q.fill_(256), k.fill_(-256), v, causal=True, softmax_scale=2 / 128**0.5)
    assert (out == 1.5).all()


@everywhere
def test_window_edges(attend):
    assert (attend(*counting(1, 1, 7), window_size=(3, 0)) == 5.5).all()


def test_the_log_sum_exp_of_no_key_is_minus_infinity():
    _, lse, _ = flash_attn_func(*counting(1, 5, 2), causal=True, return_attn_probs=True)
    assert_near(lse[0, 0], [-math.inf] * 3 + [0, math.log(2)])


def test_a_sink_counts_once_however_the_keys_are_split():
    q, k, v = heads(1, 1, 40000)
    sinks = torch.full((Q_HEADS,), math.log(40000), device=DEVICE)
    cache = [each.view(-1, 16, KV_HEADS, DIM).transpose(1, 2) for each in (k, v.fill_(1))]
    table, lengths = integers(range(2500))[None], integers([40000])
    scoring = nereid.Scoring(sinks=sinks)
    out = nereid.paged_attention(plan_for(), q[0].zero_(), cache, table, lengths, scoring=scoring)
    assert (out == 0.5).all()


def test_a_short_sequence_beside_a_long_one_with_unused_table_entries():
    q, k, v = heads(2, 1, 20016)
    table = integers([[2500] + [-1] * 2499, range(2500)])
    k, v = k.view(-1, 16, KV_HEADS, DIM), v.view(-1, 16, KV_HEADS, DIM)
    k[2500, 1:] = v[2500, 1:] = math.nan
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=integers([1, 40000]), block_table=table)
    assert torch.equal(out[0, 0, ::2], v[2500, 0])
    assert out.isfinite().all()


def test_pages_past_two_to_the_31_elements():
    q, k, v = heads(1, 1, 16)
    pages = 2**31 // k.numel() + 1
    pool = torch.empty(pages + 1, 16, KV_HEADS, DIM, device=DEVICE, dtype=q.dtype)
    pool[0], pool[1], pool[-2], pool[-1] = k[0], v[0], k[0], v[0]
    first, last = (
        flash_attn_with_kvcache(q, pool[:-1], pool[1:], block_table=integers([[page]]))
        for page in (0, pages - 1)
    )
    assert torch.equal(first, last)


def test_a_padding_slot_is_not_written():
    cache = normal(2, 1, KV_HEADS, 16, DIM).zero_()
    _, k, v = heads(1, 0, 2)
    nereid.append(plan_for(), k, v, cache.unbind(), integers([[-1, 3]]))
    assert torch.equal(cache[:, 0, :, 3], torch.stack([k[0, 1], v[0, 1]]))
    assert cache.count_nonzero() == 2 * KV_HEADS * DIM


def test_cache_scales_apply_to_a_mixed_batch():
    k = normal(8, KV_HEADS, 16, DIM, dtype=torch.float8_e4m3fn)
    v = torch.full_like(k, 2)
    out = nereid.paged_attention(
        plan_for(kv_dtype=torch.float8_e4m3fn),
        normal(101, Q_HEADS, DIM),
        (k, v),
        integers([range(8)] * 2),
        integers([20, 100]),
        query_offsets=integers([0, 1, 101]),
        scales=nereid.Scales(v=torch.tensor(0.25, device=DEVICE)),
    )
    assert_near(out, torch.full(out.shape, 0.5))


def test_far_positions():
    q = torch.zeros(1, 1, 128, device=DEVICE)
    q[..., 1] = 1
    nereid.rope(q, None, nereid.Rotary(integers([1_000_000]), base=500_000))
    assert_near(q[0, 0, [1, 65]], [-0.63498, 0.77253])


@pytest.mark.parametrize("attend", [flash_attn_func, stale_cache])
def test_new_lengths_compile_a_handful_of_kernels_at_most(attend):
    before = len(nereid.kernels())
    for keys in range(1, 1000, 37 if DEVICE == "cpu" else 1):
        assert_near(attend(*counting(1, 1, keys), causal=True)[0, 0, 0, 0], (keys + 1) / 2)
    assert len(nereid.kernels()) - before <= 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sinks_and_slopes_in_16_bits(dtype):
    q, k, v = heads(1, 1, 16)
    plan, cache = plan_for(), (k.transpose(1, 2), v.transpose(1, 2))

    def results(numbers):
        scoring = nereid.Scoring(alibi_slopes=numbers, sinks=numbers)
        tables = integers([[0]]), integers([16])
        return (
            nereid.flash_attention(q, k, v, scoring=scoring),
            nereid.paged_attention(plan, q[0], cache, *tables, scoring=scoring),
            stale_cache(q, k, v, alibi_slopes=numbers),
        )

    numbers = normal(Q_HEADS, dtype=dtype)
    torch.testing.assert_close(results(numbers), results(numbers.float()), rtol=0, atol=0)


def test_lengths_offsets_and_tables_in_64_bits():
    q, k, v = heads(2, 1, 16)
    plan, cache = plan_for(), (k.transpose(1, 2), v.transpose(1, 2))

    def results(dtype):
        rows, lengths, ones, keys = (
            integers(each, dtype) for each in ([1, 0], [9, 4], [0, 1, 2], [0, 9, 13])
        )
        return (
            flash_attn_varlen_func(q[:, 0], k[0], v[0], ones, keys, 1, 9),
            flash_attn_varlen_func(q[:, 0], k, v, ones, keys, 1, 9, block_table=rows[:, None]),
            flash_attn_with_kvcache(
                q, k, v, cache_seqlens=lengths, cache_batch_idx=rows, cache_leftpad=rows
            ),
            nereid.paged_attention(
                plan, q[:, 0], cache, rows, lengths, query_offsets=ones, page_offsets=ones
            ),
        )

    torch.testing.assert_close(results(torch.int64), results(torch.int32), rtol=0, atol=0)
