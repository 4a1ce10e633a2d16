from functools import partial

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import nereid
from support import DEVICE, DIM, assert_near, attention, counting, heads, normal


def by_head(*shape, **options):
    return [each.transpose(1, 2) for each in heads(*shape, **options)]


def assert_like_torch(q, k, v, attn_mask=None, **options):
    wide = [each if each is None or each.dtype == torch.bool else each.double()
            for each in (q, k, v, attn_mask)]  # fmt: skip
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, **options)
    assert_near(nereid.scaled_dot_product_attention(q, k, v, attn_mask, **options), exact)


@pytest.mark.parametrize("queries, keys", [(20, 20), (1, 20), (7, 20), (20, 7)])
def test_the_causal_mask_is_top_left(queries, keys):
    assert_like_torch(*by_head(2, queries, keys), is_causal=True, enable_gqa=True, scale=0.2)


@pytest.mark.parametrize("batch", [0, slice(None)])
@pytest.mark.parametrize(
    "bias, means", [(causal_upper_left, [1, 1.5]), (causal_lower_right, [2.5, 3])]
)
def test_torchs_causal_biases(bias, means, batch):
    q, k, v = (each.transpose(1, 2)[batch] for each in counting(1, 2, 5))
    out = nereid.scaled_dot_product_attention(q, k, v, bias(2, 5), enable_gqa=True)
    assert_near(out[..., 0, :, 0].flatten(), means)


def test_a_square_causal_bias_is_top_left_whatever_the_sizes():
    q, k, v = (each.transpose(1, 2) for each in counting(1, 2, 5))
    out = nereid.scaled_dot_product_attention(q, k, v, causal_lower_right(5, 5), enable_gqa=True)
    assert_near(out[0, 0, :, 0], [1, 1.5])


@pytest.mark.parametrize("shape", [(9, 20), (2, 1, 1, 20), (4, 9, 20), (2, 4, 9, 1)])
def test_masks_broadcast(shape):
    tensors = by_head(2, 9, 20)
    assert_like_torch(*tensors, normal(*shape) > -0.5, enable_gqa=True)
    assert_like_torch(*tensors, normal(*shape), enable_gqa=True)


def test_a_bias_of_the_lowest_finite_number():
    bias = torch.full((9, 20), torch.finfo(torch.float32).min, device=DEVICE).triu()
    assert_like_torch(*by_head(2, 9, 20, dtype=torch.float32), bias, enable_gqa=True)


def test_a_mask_narrows_the_causal_one():
    q, k, v = (each.transpose(1, 2) for each in counting(1, 3, 5))
    mask = torch.arange(5, device=DEVICE) != 1
    out = nereid.scaled_dot_product_attention(q, k, v, mask, is_causal=True, enable_gqa=True)
    assert_near(out[0, 0, :, 0], [1, 1, 2])


@pytest.mark.parametrize(
    "q, k, v",
    [
        ((), (), ()),
        ((3,), (3,), (3,)),
        ((2, 3, 2), (2, 3, 2), (2, 3, 2)),
        ((3, 2), (1, 2), (2,)),
        ((3, 2), (2, 1, 1, 2), (2, 1, 3, 2)),
        ((2, 1), (2, 3), (2, 1)),
        ((2, 2), (2, 1), (2, 1)),
    ],
)
def test_leading_axes_broadcast(q, k, v):
    assert_like_torch(normal(*q, 5, DIM), normal(*k, 9, DIM), normal(*v, 9, DIM))


def test_an_empty_batch_of_three_axes():
    q, k, v = normal(0, 5, DIM), normal(0, 9, DIM), normal(0, 9, 8)
    assert nereid.scaled_dot_product_attention(q, k, v).shape == (0, 5, 8)


def test_a_mask_with_five_axes():
    q, k, v = (each.unflatten(0, (2, 3)) for each in by_head(6, 5, 9))
    assert_like_torch(q, k, v, normal(2, 1, 1, 5, 9) > -1, enable_gqa=True)


def test_odd_head_dims_that_differ():
    q, k, _ = by_head(2, 5, 9, dim=61)
    assert_like_torch(q, k, by_head(2, 5, 9, dim=58)[2], is_causal=True, enable_gqa=True)


def test_the_output_is_laid_out_like_the_query():
    q, k, v = by_head(2, 5, 9)
    for query in (q, q.contiguous()):
        out = nereid.scaled_dot_product_attention(query, k, v, enable_gqa=True)
        assert out.stride() == query.stride()


def test_autocast():
    q, k, v = by_head(1, 5, 5)
    with torch.autocast(DEVICE, torch.float16):
        out = nereid.scaled_dot_product_attention(q.float(), k.float(), v, enable_gqa=True)
    assert torch.equal(out, nereid.scaled_dot_product_attention(q, k, v, enable_gqa=True))


def test_autocast_takes_the_mask_and_leaves_meta_tensors():
    q, k, v = by_head(1, 9, 20)
    bias = torch.full((9, 20), 4096.0, device=DEVICE) + normal(9, 20) / 4  # All 4096 in float16.
    attend = partial(nereid.scaled_dot_product_attention, enable_gqa=True)
    with torch.autocast(DEVICE, torch.float16):
        assert torch.equal(attend(q, k, v, bias), attend(q, k, v, bias.half()))
        assert attend(*[each.float().to("meta") for each in (q, k, v)]).dtype == torch.float32


def test_refusals():
    q, k, v = by_head(1, 5, 5)
    with pytest.raises(nereid.InvalidArgument, match="enable_gqa"):
        nereid.scaled_dot_product_attention(q, k, v)
    with pytest.raises(nereid.InvalidArgument, match="3 query heads"):
        nereid.scaled_dot_product_attention(q[:, :3], k, v, enable_gqa=True)
    with pytest.raises(nereid.Unsupported, match="dropout"):
        nereid.scaled_dot_product_attention(q, q, q, dropout_p=0.5)
    with pytest.raises(nereid.Unsupported, match="float64"):
        nereid.scaled_dot_product_attention(*[q.double()] * 3)
    with pytest.raises(nereid.Unsupported, match="float64"), torch.autocast(DEVICE):
        nereid.scaled_dot_product_attention(*[q.double()] * 3)


def test_lengths_must_agree_even_where_the_causal_mask_hides_them():
    q, k, v = by_head(1, 3, 5)
    for tensors in [(q, k, v[:, :, :4]), (q, k, v, normal(3, 4))]:
        with pytest.raises(nereid.InvalidArgument, match="key has 5 tokens"):
            nereid.scaled_dot_product_attention(*tensors, is_causal=True, enable_gqa=True)


def test_views_that_torch_has_yet_to_negate():
    q, k, v = by_head(1, 3, 5, dtype=torch.float32)
    wanted = attention(*[each.transpose(1, 2) for each in (q, k, -v)])[0].transpose(1, 2)
    for negated in (torch._neg_view(v), torch.complex(v, v).conj().imag):
        assert_near(nereid.scaled_dot_product_attention(q, k, negated, enable_gqa=True), wanted)
