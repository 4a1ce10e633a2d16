"""FlashAttention 3's interface: what it has beyond FlashAttention 2's."""

import itertools
from unittest import mock

import pytest
import torch

import nereid
from nereid.flash_attn_interface import (
    flash_attn_combine,
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    get_scheduler_metadata,
)
from support import (
    DEVICE,
    DIM,
    KV_HEADS,
    Q_HEADS,
    angles,
    assert_near,
    assert_result,
    attention,
    heads,
    integers,
    needs_gpu,
    normal,
    rotated,
)

E4M3 = torch.float8_e4m3fn
RADIANS = angles(integers(range(64)), DIM // 2)
TABLES = {"rotary_cos": RADIANS.cos().float(), "rotary_sin": RADIANS.sin().float()}
PAGE_TABLE = [[5, 0, 2], [1, 4, 3], [8, 7, 6]]


def chunk_bias(queries, keys, chunk):
    own = integers(range(keys - queries, keys))[:, None] // chunk
    return torch.where(integers(range(keys)) // chunk == own, 0.0, -torch.inf)


def slices(offsets):
    return list(itertools.starmap(slice, itertools.pairwise(offsets)))


def as_rows(pool):
    return pool[integers(PAGE_TABLE)].flatten(1, 2)


def packed_heads(queries, keys):
    return [each[0] for each in heads(1, queries, keys)]


def in_8_bits(batch, queries, keys):
    """The stored q, k and v, their descales as keywords, and the values that they stand for."""
    stored = [each.to(E4M3) for each in heads(batch, queries, keys)]
    descales = 0.25 + 1.5 * torch.rand(3, batch, KV_HEADS, device=DEVICE)
    meant = [
        each.double() * descale.repeat_interleave(each.shape[2] // KV_HEADS, 1)[:, None, :, None]
        for each, descale in zip(stored, descales, strict=True)
    ]
    return stored, dict(zip(["q_descale", "k_descale", "v_descale"], descales, strict=True)), meant


def assert_8_bit_rule(out, exact):
    assert out.dtype == torch.bfloat16 and out.shape == exact.shape
    assert (out - exact).norm() <= 5e-2 * exact.norm()


@pytest.mark.parametrize("queries, keys", [(33, 70), (20, 9)])
def test_chunks_with_a_window_and_a_soft_cap(queries, keys):
    q, k, v = heads(2, queries, keys)
    result = flash_attn_func(
        q, k, v, 0.2, window_size=(5, 3), attention_chunk=8, softcap=4.0, return_attn_probs=True
    )
    bias = chunk_bias(queries, keys, 8)
    assert len(result) == 2
    assert_result(result, attention(q, k, v, window=(5, 3), cap=4.0, scale=0.2, bias=bias))


def test_fused_heads_of_q_k_and_v():
    q, k, v = heads(2, 20, 20)
    out = flash_attn_qkvpacked_func(torch.cat([q, k, v], 2), causal=True, num_heads_q=Q_HEADS)
    assert_near(out, attention(q, k, v, causal=True)[0])


def test_one_split_is_the_default_and_does_not_depend_on_the_batch():
    q, k, v = heads(1, 1, 1024)
    batch = [each.expand(nereid.device().multiprocessors + 1, -1, -1, -1) for each in (q, k, v)]
    out = flash_attn_func(*batch, causal=True)
    assert torch.equal(out, flash_attn_func(q, k, v, causal=True).expand_as(out))


@pytest.mark.parametrize("used_q", [None, [3, 0, 1]])
@pytest.mark.parametrize("used_k", [None, [9, 16, 0]])
def test_unused_queries_give_0_and_unused_keys_may_hold_anything(used_q, used_k):
    queries, keys = [0, 5, 25, 26], [0, 16, 50, 59]
    q, k, v = packed_heads(26, 59)
    exact = torch.zeros_like(q).double(), torch.full((Q_HEADS, 26), -torch.inf, device=DEVICE)
    for index, (rows, own) in enumerate(zip(slices(queries), slices(keys), strict=True)):
        rows = slice(rows.start, rows.start + used_q[index] if used_q else rows.stop)
        seen = slice(own.start, own.start + used_k[index] if used_k else own.stop)
        k[seen.stop : own.stop] = v[seen.stop : own.stop] = torch.nan
        exact[0][rows], exact[1][:, rows] = attention(q[rows], k[seen], v[seen], causal=True)
    result = flash_attn_varlen_func(
        q, k, v, integers(queries), integers(keys), 20, 34,
        used_q and integers(used_q), used_k and integers(used_k),
        causal=True, return_attn_probs=True,
    )  # fmt: skip
    assert_result(result, exact)


def test_varlen_takes_batched_tensors_with_no_offsets():
    q, k, v = heads(2, 5, 20)
    result = flash_attn_varlen_func(
        q, k, v, None, None, 5, 20, None, integers([7, 20]), causal=True, return_attn_probs=True
    )
    for row, used in enumerate([7, 20]):
        exact = attention(q[row], k[row, :used], v[row, :used], causal=True)
        assert_result([each[row] for each in result], exact)


def test_descales():
    stored, descales, (q, k, v) = in_8_bits(2, 20, 40)
    assert_8_bit_rule(flash_attn_func(*stored, **descales), attention(q, k, v)[0])
    out = flash_attn_varlen_func(*stored, None, None, 20, 40, None, integers([30, 30]), **descales)
    assert_8_bit_rule(out, attention(q, k[:, :30], v[:, :30])[0])


def test_descales_over_a_cache():
    (q, *cache), descales, meant = in_8_bits(2, 3, 40)
    lengths, exact = integers([40, 40]), attention(*meant, causal=True)
    out, lse, *_ = flash_attn_with_kvcache(
        q, *cache, cache_seqlens=lengths, causal=True, return_softmax_lse=True, **descales
    )
    assert_8_bit_rule(out, exact[0])
    assert_near(lse, exact[1], 2e-2)
    out = flash_attn_with_kvcache(
        q.flatten(0, 1)[2:], *cache, cache_seqlens=lengths, cu_seqlens_q=integers([0, 1, 4]),
        max_seqlen_q=3, causal=True, **descales,
    )  # fmt: skip
    assert_8_bit_rule(out, exact[0].flatten(0, 1)[2:])


def test_8_bit_tokens_are_rotated_and_appended():
    (q, k, v), descales, (exact_q, exact_k, exact_v) = in_8_bits(2, 3, 40)
    cache = [
        each.half().index_fill(1, integers([37, 38, 39]).long(), 0).to(E4M3) for each in (k, v)
    ]
    out = flash_attn_with_kvcache(
        q, *cache, k[:, 37:], v[:, 37:], cache_seqlens=37, causal=True, **TABLES, **descales
    )
    assert torch.equal(cache[1].half(), v.half())
    exact_k[:, 37:] = rotated(exact_k[:, 37:], RADIANS[37:40], True)
    exact = attention(rotated(exact_q, RADIANS[37:40], True), exact_k, exact_v, causal=True)
    assert_8_bit_rule(out, exact[0])


def test_16_bit_tensors_have_no_descales():
    q, k, v = heads(2, 5, 20)
    twos = torch.full((2, KV_HEADS), 2.0, device=DEVICE)
    out = flash_attn_func(q, k, v, causal=True, k_descale=twos, v_descale=twos)
    assert torch.equal(out, flash_attn_func(q, k, v, causal=True))


def mla_attention(q, qv, k, v):
    scale = (q.shape[-1] + qv.shape[-1]) ** -0.5
    extra = torch.einsum("...qhd,...kd->...hqk", qv.double(), v[..., 0, :].double())
    return attention(q, k, v, causal=True, scale=scale, bias=scale * extra)[0]


def test_qv():
    q, k, qv, v = (normal(2, 9, count, dim) for dim in (DIM, 512) for count in (Q_HEADS, 1))
    assert_near(flash_attn_func(q, k, v, causal=True, qv=qv), mla_attention(q, qv, k, v))


@pytest.mark.parametrize("is_one_tensor", [True, False])
def test_qv_over_a_cache(is_one_tensor):
    q, k, qv, v = (normal(3, 1, count, dim) for dim in (DIM, 512) for count in (Q_HEADS, 1))
    v_pool, k_pool = normal(9, 16, 1, 512 + DIM).split([512, DIM], -1)
    if not is_one_tensor:
        k_pool = k_pool.clone()
    with mock.patch("torch.cat", wraps=torch.cat) as cat:
        out = flash_attn_with_kvcache(
            q, k_pool, v_pool, k, v, qv, cache_seqlens=20, page_table=integers(PAGE_TABLE)
        )
    assert cat.call_count == (1 if is_one_tensor else 2)  # The queries are always joined.
    k_rows, v_rows = as_rows(k_pool)[:, :21], as_rows(v_pool)[:, :21]
    assert torch.equal(k_rows[:, 20:], k) and torch.equal(v_rows[:, 20:], v)
    assert_near(out, mla_attention(q, qv, k_rows, v_rows))


def test_a_ragged_batch_over_pages_as_engines_call_it():
    offsets, lengths = [0, 1, 21, 21], [33, 48, 5]
    q, pools = packed_heads(21, 0)[0], heads(9, 0, 16)[1:]
    metadata = get_scheduler_metadata(3, 20, 48, Q_HEADS, KV_HEADS, DIM, integers(lengths))
    out, lse, _, _ = flash_attn_with_kvcache(
        q, *pools, cache_seqlens=integers(lengths), page_table=integers(PAGE_TABLE[::-1]),
        cache_batch_idx=integers([2, 1, 0]), cu_seqlens_q=integers(offsets), max_seqlen_q=20,
        cu_seqlens_k_new=integers([0, 33, 81, 86]), causal=True, scheduler_metadata=metadata,
        return_softmax_lse=True,
    )  # fmt: skip
    for rows, length, k, v in zip(slices(offsets), lengths, *map(as_rows, pools), strict=True):
        exact = attention(q[rows], k[:length], v[:length], causal=True)
        assert_result((out[rows], lse[:, rows]), exact)


def ragged_step(q, k, v, k_pool, v_pool, lengths, offsets, table, causal=True, **options):
    return flash_attn_with_kvcache(
        q, k_pool, v_pool, k, v, cache_seqlens=lengths, page_table=table, cu_seqlens_q=offsets,
        cu_seqlens_k_new=offsets, max_seqlen_q=20, causal=causal, **TABLES, **options,
    )  # fmt: skip


def ragged_inputs(cached=(32, 10, 5)):
    indices = map(integers, (cached, [0, 1, 21, 21], PAGE_TABLE))
    return [*packed_heads(22, 22), *heads(9, 0, 16)[1:], *indices]  # The last token is padding.


@pytest.mark.parametrize("causal, starts", [(True, None), (True, [3, 40, 0]), (False, None)])
def test_a_ragged_batch_is_rotated_and_appended(causal, starts):
    q, k, v, k_pool, v_pool, cached, offsets, _ = inputs = ragged_inputs()
    k_rows, v_rows = as_rows(k_pool).double(), as_rows(v_pool)
    out = ragged_step(*inputs, causal, rotary_seqlens=starts and integers(starts))
    for row, (new, past) in enumerate(zip(slices(offsets.tolist()), cached.tolist(), strict=True)):
        length = past + new.stop - new.start
        radians = RADIANS[starts[row] if starts else past :][: length - past]
        k_rows[row, past:length], v_rows[row, past:length] = rotated(k[new], radians, True), v[new]
        own = rotated(q[new], radians if causal else radians[:1], True)
        assert_near(out[new], attention(own, k_rows[row, :length], v_rows[row, :length], causal)[0])
    assert_near(as_rows(k_pool), k_rows)
    assert torch.equal(as_rows(v_pool), v_rows) and not out[21].any()


@pytest.mark.parametrize("past", [29, -1])
def test_a_ragged_sequence_that_does_not_fit_gives_nan_and_is_not_written(past):
    inputs = ragged_inputs([32, past, 5])
    before = as_rows(inputs[4])
    out = ragged_step(*inputs)
    assert out[1:21].isnan().all() and not out[0].isnan().any()
    assert torch.equal(as_rows(inputs[4])[1:], before[1:])


@pytest.mark.parametrize(
    "queries, causal, is_paged", [(1, True, True), (20, True, True), (20, False, False)]
)
def test_chunks_over_a_cache_start_after_its_left_padding(queries, causal, is_paged):
    q, pools = heads(3, queries, 0)[0], heads(9, 0, 16)[1:]
    k, v = map(as_rows, pools)
    begins, ends = [0, 3, 30], [48, 36, 35]
    out, lse, *_ = flash_attn_with_kvcache(
        q, *(pools if is_paged else (k, v)), page_table=integers(PAGE_TABLE) if is_paged else None,
        cache_seqlens=integers(ends), cache_leftpad=integers(begins), causal=causal,
        attention_chunk=8, return_softmax_lse=True,
    )  # fmt: skip
    for row, seen in enumerate(map(slice, begins, ends)):
        bias = chunk_bias(queries, seen.stop - seen.start, 8)
        exact = attention(q[row], k[row, seen], v[row, seen], causal, bias=bias)
        assert_result((out[row], lse[row]), exact)


def test_chunks_give_nan_if_max_seqlen_q_is_too_small():
    q, k, v = heads(1, 20, 48)
    out = flash_attn_with_kvcache(
        q[0], k, v, cu_seqlens_q=integers([0, 20]), max_seqlen_q=9, causal=True, attention_chunk=8
    )
    assert out.isnan().all()


def test_a_ragged_step_compiles_whole():
    inputs = ragged_inputs()
    copies = [each.clone() for each in inputs]
    compiled = torch.compile(ragged_step, fullgraph=True, backend="aot_eager")
    assert torch.equal(
        compiled(*inputs, attention_chunk=8), ragged_step(*copies, attention_chunk=8)
    )
    torch.testing.assert_close(inputs, copies, rtol=0, atol=0)


@needs_gpu
def test_a_ragged_step_never_waits_so_a_graph_replays_it_at_other_lengths():
    inputs = ragged_inputs()
    ragged_step(*inputs, attention_chunk=8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ragged_step(*inputs, attention_chunk=8)
    inputs[5].copy_(integers([7, 25, 0]))
    copies = [each.clone() for each in inputs]
    graph.replay()
    assert torch.equal(out, ragged_step(*copies, attention_chunk=8))
    torch.testing.assert_close(inputs, copies, rtol=0, atol=0)


@pytest.mark.parametrize("splits", [3, 35])
def test_combine(splits):
    outs = normal(splits, 2, 5, Q_HEADS, DIM, dtype=torch.float32)
    lses = normal(splits, 2, Q_HEADS, 5, dtype=torch.float32).mT
    lses[1] = -torch.inf
    out, lse = flash_attn_combine(outs, lses, out_dtype=torch.float16)
    assert out.dtype == torch.float16
    assert_result((out, lse), ((outs * lses.softmax(0)[..., None]).sum(0), lses.logsumexp(0)))


@pytest.mark.parametrize(
    "words, changes",
    [
        ("give cache_seqlens", lambda: {"cache_seqlens": None}),
        ("both or neither", lambda: {"v": None}),
        ("both or neither", lambda: {"rotary_sin": None}),
        ("cache_leftpad must be", lambda: {"cache_leftpad": integers([1])}),
        ("rotary_seqlens must be", lambda: {"rotary_seqlens": integers([1])}),
        ("page_table must be", lambda: {"page_table": integers([[0]])}),
        ("3 with cu_seqlens_q", lambda: {"cu_seqlens_q": integers([0, 1, 2])}),
        ("3 with cu_seqlens_k_new", lambda: {"cu_seqlens_k_new": integers([0, 1, 2])}),
        ("qv must be", lambda: {"qv": normal(2, 1, Q_HEADS, 8)}),
        ("needs a gradient", lambda: {"q": normal(2, 1, Q_HEADS, DIM).requires_grad_()}),
    ],
)
def test_kvcache_refuses_before_it_writes(words, changes):
    given = dict(zip("qkv", heads(2, 1, 1), strict=True)) | TABLES
    given |= {"cache_seqlens": 3, "attention_chunk": 8} | changes()
    cache = torch.stack(heads(2, 0, 16)[1:]).zero_()
    with pytest.raises(nereid.Error, match=words):
        flash_attn_with_kvcache(k_cache=cache[0], v_cache=cache[1], **given)
    assert not cache.any()


def test_descales_that_cannot_be_applied_are_refused():
    (q, k, v), descales, _ = in_8_bits(2, 1, 16)
    with pytest.raises(nereid.InvalidArgument, match="v_descale must be"):
        flash_attn_func(q, k, v, v_descale=descales["v_descale"][:1])
    with pytest.raises(nereid.Unsupported, match="8-bit queries"):
        flash_attn_with_kvcache(q.half(), k, v, **descales)
