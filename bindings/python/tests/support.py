"""Tensors on the device under test, and references in float64."""

import pytest
import torch

import nereid

DEVICE = "cpu" if nereid.device().interpreted else "cuda"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")

# Most tests share one shape class, and so their kernels.
Q_HEADS, KV_HEADS, DIM = 4, 2, 64
SIZES = {"dtype": torch.float16, "q_heads": Q_HEADS, "kv_heads": KV_HEADS, "head_dim": DIM}


def normal(*shape, dtype=torch.float16):
    return torch.randn(*shape, device=DEVICE).to(dtype)


def integers(values, dtype=torch.int32):
    return torch.as_tensor(values, device=DEVICE).to(dtype)


def heads(batch, queries, keys, dim=DIM, dtype=torch.float16):
    return (
        normal(batch, queries, Q_HEADS, dim, dtype=dtype),
        normal(batch, keys, KV_HEADS, dim, dtype=dtype),
        normal(batch, keys, KV_HEADS, dim, dtype=dtype),
    )


def counting(batch, queries, keys):
    """Q is 0, and value row j is j + 1, so that an output is the mean of the rows that it sees."""
    q, k, v = heads(batch, queries, keys)
    return q.zero_(), k, v.copy_(torch.arange(1, keys + 1)[:, None, None])


def attention(q, k, v, causal=False, window=(-1, -1), cap=0, slopes=None, bias=None, scale=None):
    """Takes [..., tokens, heads, dim]. Gives the output, and lse as [..., heads, queries]."""
    group = q.shape[-2] // k.shape[-2]
    k, v = (each.double().repeat_interleave(group, -2) for each in (k, v))
    scores = torch.einsum("...qhd,...khd->...hqk", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    queries, keys = scores.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    ahead = ahead.to(q.device)
    if cap:
        scores = cap * torch.tanh(scores / cap)
    if slopes is not None:
        scores = scores - slopes[..., None, None] * ahead.abs()
    if bias is not None:
        scores = scores + bias
    left, right = window[0], 0 if causal else window[1]
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    scores = scores.masked_fill(hidden, -torch.inf)
    probabilities = scores.softmax(-1).nan_to_num()
    return torch.einsum("...hqk,...khd->...qhd", probabilities, v), scores.logsumexp(-1)


def angles(positions, dim=DIM, base=10000.0):
    exponents = torch.arange(0, dim, 2, device=DEVICE, dtype=torch.float64) / dim
    return positions.double()[..., None] * base**-exponents


def rotated(x, radians, interleaved=False):
    """Takes [..., tokens, heads, dim], and [..., tokens, pairs]."""
    pairs = radians.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    cos, sin = radians.cos()[..., None, :], radians.sin()[..., None, :]
    out = x.to(torch.float64, copy=True)
    out[..., first] = x[..., first] * cos - x[..., second] * sin
    out[..., second] = x[..., first] * sin + x[..., second] * cos
    return out


def assert_near(actual, exact, tolerance=None):
    """For values of about 1. The C++ tests hold the kernels to their exact rules."""
    tolerance = tolerance or max(3 * torch.finfo(actual.dtype).eps, 2e-5)
    exact = torch.as_tensor(exact, device=actual.device, dtype=torch.float64)
    torch.testing.assert_close(actual.double(), exact, atol=tolerance, rtol=tolerance)


def assert_result(result, exact):
    assert_near(result[0], exact[0])
    assert_near(result[1], exact[1], 2e-3)
