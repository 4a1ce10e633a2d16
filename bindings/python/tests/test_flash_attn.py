import itertools

import pytest
import torch

import nereid
from nereid.flash_attn import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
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
    normal,
    rotated,
)


def all_features(batch):
    """For the function under test, and for the reference."""
    slopes = torch.rand(batch, Q_HEADS, device=DEVICE)
    return (
        {"softmax_scale": 0.2, "window_size": (20, 3), "softcap": 4.0, "alibi_slopes": slopes},
        {"scale": 0.2, "window": (20, 3), "cap": 4.0, "slopes": slopes},
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_causal_attention(dtype):
    q, k, v = heads(2, 33, 70, dtype=dtype)
    out, lse, probabilities = flash_attn_func(q, k, v, causal=True, return_attn_probs=True)
    assert out.dtype == dtype and out.is_contiguous() and probabilities.numel() == 0
    assert_result((out, lse), attention(q, k, v, causal=True))


def test_all_features_together():
    given, wanted = all_features(2)
    q, k, v = heads(2, 33, 70)
    assert_near(flash_attn_func(q, k, v, **given), attention(q, k, v, **wanted)[0])


def test_stacked_keys_and_values():
    given, wanted = all_features(2)
    q, k, v = heads(2, 33, 70)
    kv, exact = torch.stack([k, v], 2), attention(q, k, v, **wanted)
    assert_result(flash_attn_kvpacked_func(q, kv, return_attn_probs=True, **given), exact)
    offsets = integers([0, 33, 66]), integers([0, 70, 140])
    packed = q.flatten(0, 1), kv.flatten(0, 1)
    out = flash_attn_varlen_kvpacked_func(*packed, *offsets, 33, 70, causal=True)
    assert_near(out.view(q.shape), attention(q, k, v, causal=True)[0])


def test_stacked_queries_keys_and_values():
    qkv = normal(2, 33, 3, KV_HEADS, DIM)
    exact = attention(*qkv.unbind(2), causal=True, scale=0.2)
    assert_result(flash_attn_qkvpacked_func(qkv, 0.0, 0.2, True, return_attn_probs=True), exact)
    packed, offsets = qkv.flatten(0, 1), integers([0, 33, 66])
    out = flash_attn_varlen_qkvpacked_func(packed, offsets, 33, 0.0, 0.2, True)
    assert_near(out, exact[0].flatten(0, 1))
    with pytest.raises(nereid.InvalidArgument, match=r"qkv must be \[batch, seqlen, 3"):
        flash_attn_qkvpacked_func(qkv[:, :, :2])
    with pytest.raises(nereid.Unsupported, match="dropout"):
        flash_attn_varlen_qkvpacked_func(packed, offsets, 33, 0.1)


def test_a_head_dim_that_is_no_multiple_of_8():
    q, k, v = heads(2, 9, 20, dim=59)
    assert_near(flash_attn_func(q, k, v, causal=True), attention(q, k, v, causal=True)[0])
    with pytest.raises(nereid.InvalidArgument, match="59, but k of 58"):
        flash_attn_func(q, k[..., 1:], v)
    packed = [each.flatten(0, 1) for each in (q, k, v)]
    out = flash_attn_varlen_func(*packed, integers([0, 9, 18]), integers([0, 20, 40]), 9, 20)
    assert_near(out.view(q.shape), attention(q, k, v)[0])


def test_views_of_a_fused_tensor_and_misaligned_ones():
    for first in (0, 1):
        q, k, v = torch.cat(heads(2, 20, 20, DIM + 8), 2)[..., first : first + DIM].split(
            [Q_HEADS, KV_HEADS, KV_HEADS], 2
        )
        assert_near(flash_attn_func(q, k, v, causal=True), attention(q, k, v, causal=True)[0])


def test_the_output_is_contiguous_whatever_the_queries_are():
    q, k, v = heads(2, 5, 5)
    for view in (q[:, ::2], head_major(q), q[:1].expand_as(q)):
        assert flash_attn_func(view, k, v, causal=True).is_contiguous()


def test_an_output_is_an_ordinary_tensor_of_its_mode():
    q, k, v = heads(1, 2, 2)
    with torch.inference_mode():
        assert flash_attn_func(q, k, v).is_inference()
    out = flash_attn_func(q, k, v)
    assert not out.is_inference() and out.device == q.device and out.untyped_storage().resizable()


@pytest.mark.parametrize("attend", [flash_attn_func, flash_attn_with_kvcache])
@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_batches_and_sequences(attend, shape):
    q, k, v = heads(*shape)
    assert torch.equal(attend(q, k, v, causal=True), torch.zeros_like(q))


@pytest.mark.parametrize("is_paged, most", [(False, 40), (True, 40), (True, 2)])
def test_varlen(is_paged, most):
    """The result is right even if `max_seqlen_q` is not."""
    queries, keys = [0, 5, 5, 45, 46], [0, 16, 32, 112, 121]
    q, k, v = (each[0] for each in heads(1, 46, 128))
    cache = [each.view(8, 16, KV_HEADS, DIM) for each in (k, v)] if is_paged else (k, v)
    table = integers([[0] * 5, [1] * 5, range(2, 7), [7] * 5]) if is_paged else None
    out, lse, _ = flash_attn_varlen_func(
        q, *cache, integers(queries), integers(keys), most, 80,
        causal=True, return_attn_probs=True, block_table=table,
    )  # fmt: skip
    for rows, seen in zip(itertools.pairwise(queries), itertools.pairwise(keys), strict=True):
        rows, seen = slice(*rows), slice(*seen)
        assert_result((out[rows], lse[:, rows]), attention(q[rows], k[seen], v[seen], causal=True))


def assert_sequences(result, q, k_cache, v_cache, begins, ends, slopes=None, **options):
    for row, seen in enumerate(map(slice, begins, ends)):
        own_slopes = None if slopes is None else slopes[row]
        exact = attention(
            q[row], k_cache[row, seen], v_cache[row, seen], slopes=own_slopes, **options
        )
        assert_result([each[row] for each in result], exact)


@pytest.mark.parametrize(
    "queries, new, causal, interleaved",
    [
        (1, 1, False, True),
        (1, 2, False, True),
        (2, 2, False, False),
        (2, 1, True, False),
        (5, 5, True, False),
        (5, 5, False, False),
        (2, 5, True, False),
        (20, 5, False, True),
    ],
)
def test_kvcache_rotates_and_appends(queries, new, causal, interleaved):
    q, k, v = heads(2, queries, new)
    _, k_cache, v_cache = heads(2, 0, 48)
    cached = [43, 7]
    table = angles(integers(range(48)), DIM // 2)
    inputs = [each.clone() for each in (q, k)]
    wanted_k, wanted_v = k_cache.double(), v_cache.clone()
    result = flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, table.cos().float(), table.sin().float(), integers(cached),
        causal=causal, rotary_interleaved=interleaved, return_softmax_lse=True,
    )  # fmt: skip

    assert torch.equal(q, inputs[0]) and torch.equal(k, inputs[1])
    for row, start in enumerate(cached):
        wanted_k[row, start : start + new] = rotated(
            k[row], table[start : start + new], interleaved
        )
        wanted_v[row, start : start + new] = v[row]
    assert_near(k_cache, wanted_k)
    assert torch.equal(v_cache, wanted_v)
    # Unless a mask orders them, all queries have the first new position.
    positions = integers(cached)[:, None] + integers(range(queries)) * causal
    q = rotated(q, table[positions], interleaved).half()
    assert_sequences(result, q, k_cache, v_cache, [0, 0], [43 + new, 7 + new], causal=causal)


@pytest.mark.parametrize(
    "view",
    [
        lambda q: q[:, 1:],
        lambda q: q[:1, 1:],
        lambda q: q.transpose(1, 3).contiguous().transpose(1, 3),
    ],
    ids=["gaps", "one sequence", "odd rows"],
)
def test_kvcache_takes_several_queries_in_any_layout(view):
    q, k, v = heads(2, 3, 16)
    q = view(q)
    k, v = k[: len(q)], v[: len(q)]
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=integers([16] * len(q)), causal=True)
    assert_near(out, attention(q, k, v, causal=True)[0])


def test_kvcache_with_batch_indices_left_padding_and_all_features():
    given, wanted = all_features(2)
    q, k, v = heads(2, 3, 3)
    _, k_cache, v_cache = heads(4, 0, 48)
    k_cache[3, :21] = v_cache[3, :21] = torch.nan
    result = flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, None, None, integers([30, 45]), integers([3, 1]),
        integers([21, 0]), return_softmax_lse=True, **given,
    )  # fmt: skip
    assert torch.equal(k_cache[3, 30:33], k[0]) and torch.equal(v_cache[1, 45:], v[1])
    assert_sequences(result, q, k_cache[[3, 1]], v_cache[[3, 1]], [21, 0], [33, 48], **wanted)


def test_kvcache_appends_across_pages():
    q, k, v = heads(2, 4, 4)
    _, k_pool, v_pool = heads(6, 0, 16)
    table = integers([[5, 0, 2], [1, 4, 3]])
    result = flash_attn_with_kvcache(
        q, k_pool, v_pool, k, v, cache_seqlens=integers([30, 0]), block_table=table,
        causal=True, return_softmax_lse=True,
    )  # fmt: skip
    k_rows, v_rows = k_pool[table].flatten(1, 2), v_pool[table].flatten(1, 2)
    assert torch.equal(k_rows[0, 30:34], k[0]) and torch.equal(v_rows[1, :4], v[1])
    assert_sequences(result, q, k_rows, v_rows, [0, 0], [34, 4], causal=True)


def test_a_cache_whose_head_dim_is_no_multiple_of_8():
    q, k, v = heads(2, 1, 1, dim=59)
    _, k_pool, v_pool = heads(6, 0, 16, dim=59)
    table, lengths = integers([[5, 0, 2], [1, 4, 3]]), integers([30, 0])
    turns = angles(integers(range(48)), 16)
    out = flash_attn_with_kvcache(
        q, k_pool, v_pool, k, v, turns.cos().float(), turns.sin().float(), lengths,
        block_table=table, rotary_interleaved=False,
    )  # fmt: skip
    k_rows, v_rows = k_pool[table].flatten(1, 2), v_pool[table].flatten(1, 2)
    assert_near(k_rows[:1, 30:31], rotated(k[:1], turns[30:31]))
    assert torch.equal(v_rows[0, 30], v[0, 0])
    wanted = attention(rotated(q[:1], turns[30:31]).half(), k_rows[:1, :31], v_rows[:1, :31])
    assert_near(out[:1], wanted[0])

    q = heads(1, 20, 0, dim=59)[0]
    out = flash_attn_varlen_func(
        q[0], k_pool, v_pool, integers([0, 20]), integers([0, 40]), 20, 40, block_table=table[:1]
    )
    assert_near(out, attention(q, k_rows[:1, :40], v_rows[:1, :40])[0][0])


def test_with_one_split_a_token_has_the_same_bits_prefilled_and_decoded():
    q, k, v = heads(1, 40, 40)
    table = angles(integers(range(40)), DIM // 2)

    def in_chunks_of(size):
        cache = torch.zeros_like(k), torch.zeros_like(v)
        outs = [
            flash_attn_with_kvcache(
                q[:, at : at + size], *cache, k[:, at : at + size], v[:, at : at + size],
                table.cos().float(), table.sin().float(), at, causal=True, num_splits=1,
            )
            for at in range(0, 40, size)
        ]  # fmt: skip
        return torch.cat(outs, 1)

    assert torch.equal(in_chunks_of(1), in_chunks_of(40))
    whole = flash_attn_with_kvcache(q, k, v, causal=True, num_splits=1)
    last = flash_attn_with_kvcache(q[:, -1:], k, v, cache_seqlens=integers([40]), num_splits=1)
    assert torch.equal(whole[:, -1:], last)


@pytest.mark.parametrize("batch", [1, 3, 132, 300])
def test_kvcache_decodes_step_after_step(batch):
    """The new tokens are scheduled dynamically, unless there are many."""
    _, k_cache, v_cache = heads(batch, 0, 24)
    lengths = torch.randint(20, (batch,), device=DEVICE)
    table = angles(integers(range(24)), DIM // 2)
    wanted_k, wanted_v, rows = k_cache.double(), v_cache.clone(), range(batch)
    for _ in range(3):
        q, k, v = heads(batch, 1, 1)
        out = flash_attn_with_kvcache(
            q, k_cache, v_cache, k, v, table.cos().float(), table.sin().float(), lengths
        )
        own = table[lengths[:, None]]
        wanted_k[rows, lengths], wanted_v[rows, lengths] = rotated(k, own, True)[:, 0], v[:, 0]
        assert_near(k_cache, wanted_k)
        assert torch.equal(v_cache, wanted_v)
        unseen = integers(range(24)) > lengths[:, None, None, None]
        bias = torch.where(unseen, -torch.inf, 0.0)
        assert_near(out, attention(rotated(q, own, True).half(), k_cache, v_cache, bias=bias)[0])
        lengths += 1


@pytest.mark.parametrize("queries", [0, 1, 40])
def test_kvcache_appends_what_no_query_sees(queries):
    q, k, v = heads(2, queries, 2)
    k_cache, v_cache = (each.zero_() for each in heads(2, 0, 16)[1:])
    out = flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, cache_seqlens=5, cache_leftpad=integers([9, 9])
    )
    assert torch.equal(k_cache[:, 5:7], k) and torch.equal(v_cache[:, 5:7], v) and not out.any()


def test_kvcache_appends_ahead_of_many_queries():
    q, k, v = heads(1, 200, 4)
    _, k_cache, v_cache = heads(1, 0, 300)
    out = flash_attn_with_kvcache(q, k_cache, v_cache, k, v, cache_seqlens=296, causal=True)
    assert torch.equal(v_cache[:, 296:], v)
    assert_near(out, attention(q, k_cache, v_cache, causal=True)[0])


@pytest.mark.parametrize(
    "tokens, dtype",
    [(torch.half, torch.half), (torch.half, torch.float8_e4m3fn), (torch.int8, torch.int8)],
)
def test_kvcache_takes_misaligned_and_8_bit_tokens(tokens, dtype):
    q, k, v = (each[..., 1:] for each in heads(2, 1, 1, DIM + 1))
    k, v = k.to(tokens), v.to(tokens)
    cache = torch.stack(heads(2, 0, 16)[1:]).to(dtype)
    out = flash_attn_with_kvcache(q.contiguous(), *cache, k, v, cache_seqlens=15)
    assert torch.equal(cache.float()[:, :, 15:], torch.stack([k, v]).to(dtype).float())
    assert_near(out, attention(q, *cache)[0])


@pytest.mark.parametrize("is_paged", [False, True])
def test_kvcache_gives_nan_for_bad_indices_and_writes_nothing(is_paged):
    q, k, v = heads(6, 1, 1)
    memory = torch.stack(heads(8, 0, 16)[1:]).zero_()
    lengths = integers([16, -1, 2**32 + 3, 3, 3, 3], torch.int64)
    rows = integers([0, 1, 2, -1, 6, 5])
    where = {"block_table": rows[:, None]} if is_paged else {"cache_batch_idx": rows}
    out = flash_attn_with_kvcache(q, *memory[:, 1:7], k, v, cache_seqlens=lengths, **where)
    assert out[:5].isnan().all() and not out[5].isnan().any()
    assert torch.equal(memory[1, 6, 3], v[5, 0])
    memory[:, 6, 3] = 0
    assert not memory.any()


def head_major(cache):
    return cache.transpose(1, 2).contiguous().transpose(1, 2)


CACHE_LAYOUTS = {
    "head-major": lambda k, v: (head_major(k), head_major(v)),
    "fused": lambda k, v: torch.stack([k, v], 2).unbind(2),
    "different": lambda k, v: (k[:, :16], head_major(v)[:, :16]),
    "odd length": lambda k, v: (k[:, :13], v[:, :13]),
}


@pytest.mark.parametrize("layout", CACHE_LAYOUTS)
@pytest.mark.parametrize("appends", [False, True])
def test_kvcache_of_any_layout_with_one_length(layout, appends):
    q, k, v = heads(2, 1, 1)
    k_cache, v_cache = CACHE_LAYOUTS[layout](*heads(3, 0, 32)[1:])
    new = (k, v) if appends else ()
    result = flash_attn_with_kvcache(
        q, k_cache, v_cache, *new, cache_seqlens=12, causal=True, return_softmax_lse=True
    )
    assert torch.equal(v_cache[:2, 12:13], v) == appends
    assert_sequences(result, q, k_cache, v_cache, [0, 0], [12 + appends] * 2)


@pytest.mark.parametrize(
    "words, changes",
    [
        ("give the cache's lengths", lambda: {"cache_seqlens": None}),
        ("room for 16", lambda: {"cache_seqlens": 16}),
        ("both k and v", lambda: {"v": None}),
        ("lengths must be", lambda: {"cache_seqlens": integers([1, 2, 3])}),
        ("alibi_slopes must be", lambda: {"alibi_slopes": torch.ones(3, device=DEVICE)}),
        ("sin must be", lambda: {"rotary_cos": torch.ones(16, 8, device=DEVICE)}),
        (
            "no batch indices",
            lambda: {"block_table": integers([[0], [1]]), "cache_batch_idx": integers([0, 1])},
        ),
    ],
)
def test_kvcache_refuses_before_it_writes(words, changes):
    q, k, v = heads(2, 1, 1)
    cache = torch.stack(heads(2, 0, 16)[1:]).zero_()
    with pytest.raises(nereid.InvalidArgument, match=words):
        flash_attn_with_kvcache(q, *cache, **{"k": k, "v": v, "cache_seqlens": 3} | changes())
    assert not cache.any()


def test_kvcache_refuses_more_kv_heads_than_query_heads():
    q, k, v = heads(1, 1, 16)
    with pytest.raises(nereid.InvalidArgument, match="positive multiple"):
        flash_attn_with_kvcache(q[:, :, :1], k, v, cache_seqlens=integers([3]))


def test_deterministic_sequences_do_not_depend_on_their_place():
    q, k, v = heads(1, 1, 1024)
    batch = [each.expand(nereid.device().multiprocessors + 1, -1, -1, -1) for each in (q, k, v)]
    out = flash_attn_func(*batch, deterministic=True)
    assert torch.equal(out, flash_attn_func(q, k, v, deterministic=True).expand_as(out))


def test_deterministic_packed_sequences_do_not_depend_on_their_batch():
    def attend(count):
        starts = integers(range(count + 1))
        tensors = [each[0].repeat(count, 1, 1) for each in (q, k, v)]
        return flash_attn_varlen_func(*tensors, starts, starts * 1024, 1, 1024, deterministic=True)

    q, k, v = heads(1, 1, 1024)
    out = attend(nereid.device().multiprocessors + 1)
    assert torch.equal(out, attend(1).expand_as(out))


@pytest.mark.parametrize("has_lengths", [False, True])
def test_one_split_does_not_depend_on_the_batch(has_lengths):
    def attend(count):
        lengths = integers([2000] * count) if has_lengths else None
        tensors = [each[:count] for each in (q, k, v)]
        return flash_attn_with_kvcache(*tensors, cache_seqlens=lengths, num_splits=1)

    q, k, v = heads(20, 1, 2000)
    assert torch.equal(attend(20)[:1], attend(1))


def test_dropout_is_refused():
    q, k, v = heads(1, 2, 2)
    offsets = integers([0, 2])
    with pytest.raises(nereid.Unsupported, match="dropout"):
        flash_attn_func(q, k, v, 0.1)
    with pytest.raises(nereid.Unsupported, match="dropout"):
        flash_attn_varlen_func(q[0], k[0], v[0], offsets, offsets, 2, 2, 0.1)


@pytest.mark.parametrize("attend", [flash_attn_func, flash_attn_with_kvcache])
def test_a_gradient_is_refused_only_if_one_is_wanted(attend):
    q, k, v = heads(1, 2, 2)
    wanted = attend(q, k, v, causal=True)
    with pytest.raises(nereid.Unsupported, match="needs a gradient"):
        attend(q, k, v.requires_grad_(), causal=True)
    with torch.no_grad():
        assert torch.equal(attend(q, k, v, causal=True), wanted)
