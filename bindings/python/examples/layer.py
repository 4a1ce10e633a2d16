"""A prompt's attention step on a fused QKV tensor, held against float64.

It uses NumPy's arrays, which only the interpreter takes. torch's tensors go in the same way.
"""

import numpy as np

import nereid

TOKENS, Q_HEADS, KV_HEADS, HEAD_DIM = 50, 4, 2, 64

runtime = nereid.Runtime(interpret=True)
shape = (TOKENS, Q_HEADS + 2 * KV_HEADS, HEAD_DIM)
qkv = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
original = qkv.astype(np.float64)
splits = [Q_HEADS, Q_HEADS + KV_HEADS]

sizes = nereid.PagedShape(dtype=qkv.dtype, q_heads=Q_HEADS, kv_heads=KV_HEADS, head_dim=HEAD_DIM)
plan = nereid.PagedPlan(sizes, runtime=runtime)
pools = np.zeros((2, 4, KV_HEADS, sizes.page_size, HEAD_DIM), np.float32)
q, k, v = np.split(qkv, splits, axis=1)
out = nereid.attention_step(
    plan,
    q,
    k,
    v,
    (pools[0], pools[1]),
    block_table=np.array([[2, 0, 3, 1]]),
    lengths=np.array([TOKENS]),
    query_offsets=np.array([0, TOKENS]),
    rotary=nereid.Rotary(base=500000),
)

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

error = np.linalg.norm(out - exact) / np.linalg.norm(exact)
print(f"nereid {nereid.__version__}: relative error {error:.1e}")
if not error < 5e-6:
    raise SystemExit("the result is wrong")
