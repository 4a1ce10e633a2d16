"""Rotary embedding and causal attention on a fused QKV tensor, held against float64.

It uses NumPy's arrays, which only the interpreter takes. torch's tensors go in the same way.
"""

import numpy as np

import nereid

TOKENS, Q_HEADS, KV_HEADS, HEAD_DIM = 50, 4, 2, 64

runtime = nereid.Runtime(interpret=True)
shape = (1, TOKENS, Q_HEADS + 2 * KV_HEADS, HEAD_DIM)
qkv = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
original = qkv[0].astype(np.float64)
splits = [Q_HEADS, Q_HEADS + KV_HEADS]

q, k, v = np.split(qkv, splits, axis=2)
nereid.rope(q, k, nereid.Rotary(np.arange(TOKENS), base=500000), runtime=runtime)
out = nereid.flash_attention(q, k, v, causal=True, runtime=runtime)

# The same in float64, with each pair as a complex number.
half = HEAD_DIM // 2
angles = np.arange(TOKENS)[:, None, None] * 500000.0 ** (-np.arange(half) / half)
pairs = (original[..., :half] + 1j * original[..., half:]) * np.exp(1j * angles)
queries, keys, _ = np.split(pairs, splits, axis=1)
kv_head = np.arange(Q_HEADS) // (Q_HEADS // KV_HEADS)
scores = np.einsum("qhd,khd->hqk", queries, keys[:, kv_head].conj()).real / HEAD_DIM**0.5
probabilities = np.tril(np.exp(scores))
values = original[:, splits[1] + kv_head]
exact = np.einsum("hqk,khd->qhd", probabilities / probabilities.sum(-1, keepdims=True), values)

error = np.linalg.norm(out[0] - exact) / np.linalg.norm(exact)
print(f"nereid {nereid.__version__}: relative error {error:.1e}")
if not error < 5e-6:
    raise SystemExit("the result is wrong")
