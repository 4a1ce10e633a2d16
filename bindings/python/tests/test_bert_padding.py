import pytest
import torch

import nereid
from nereid.flash_attn import bert_padding, flash_attn_varlen_func
from support import DEVICE, assert_near, attention, heads, integers

MASK = [[0, 1, 1, 1], [0, 0, 0, 0], [1, 0, 1, 0]]


def numbered():
    return torch.arange(1.0, 13, device=DEVICE).view(3, 4, 1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16])
def test_unpadding_and_padding_again(dtype):
    mask = integers(MASK, dtype)
    packed, indices, offsets, longest, used = bert_padding.unpad_input(numbered(), mask)
    assert packed.tolist() == [[2], [3], [4], [9], [11]] and indices.tolist() == [1, 2, 3, 8, 10]
    assert (offsets.tolist(), longest, used.tolist()) == ([0, 3, 3, 5], 3, [3, 0, 2])
    assert offsets.dtype == used.dtype == torch.int32
    assert torch.equal(bert_padding.pad_input(packed, indices, 3, 4), numbered() * mask[..., None])


def test_unused_tokens_are_packed_but_not_counted():
    unused = integers([[0] * 4, [1, 1, 0, 0], [0, 0, 0, 1]])
    packed, _, offsets, _, used = bert_padding.unpad_input(numbered(), integers(MASK), unused)
    assert packed[:, 0].tolist() == [2, 3, 4, 5, 6, 9, 11, 12]
    assert (offsets.tolist(), used.tolist()) == ([0, 3, 5, 8], [3, 0, 2])


def test_concatenated_sequences():
    lengths = integers([[1, 2, 0, 0], [0, 0, 0, 0], [4, 0, 0, 0]])
    unpad = bert_padding.unpad_input_for_concatenated_sequences
    packed, indices, offsets, longest = unpad(numbered(), lengths)
    assert indices.tolist() == [0, 1, 2, 8, 9, 10, 11] and torch.equal(packed[:, 0] - 1, indices)
    assert (offsets.tolist(), longest) == ([0, 1, 3, 7], 4)


def test_gradients_pass_through():
    x, indices = numbered()[:, 0].requires_grad_(), integers([2, 0], torch.int64)
    rows, residual = bert_padding.index_first_axis_residual(x, indices)
    (2 * bert_padding.index_put_first_axis(rows, indices, 3) + residual).sum().backward()
    assert x.grad[:, 0].tolist() == [3, 1, 3]


def test_a_padded_batch_through_packed_attention():
    q, k, v = heads(3, 4, 4)
    mask = integers(MASK, torch.bool)
    _, indices, offsets, longest, _ = bert_padding.unpad_input(q, mask)
    packed = [bert_padding.index_first_axis(each.flatten(0, 1), indices) for each in (q, k, v)]
    out = flash_attn_varlen_func(*packed, offsets, offsets, longest, longest, causal=True)
    bias = torch.where(mask[:, None, None], 0.0, -torch.inf)
    exact = attention(q, k, v, causal=True, bias=bias)[0] * mask[..., None, None]
    assert_near(bert_padding.pad_input(out, indices, 3, 4), exact)


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(nereid.InvalidArgument, match="mask must be"):
        bert_padding.unpad_input(numbered(), integers(MASK)[:, 1:])
