import pytest
import torch

import nereid
from nereid.flash_attn.layers.rotary import (
    RotaryEmbedding,
    apply_rotary_emb,
    apply_rotary_emb_kv_,
    apply_rotary_emb_qkv_,
    apply_rotary_emb_torch,
)
from support import DEVICE, DIM, KV_HEADS, Q_HEADS, angles, assert_near, heads, integers, rotated

# Half of each head is rotated.
RADIANS = angles(integers(range(48)), DIM // 2)
TABLES = RADIANS.cos().float(), RADIANS.sin().float()


def radians_from(starts, tokens=5):
    return RADIANS[integers(starts)[..., None] + integers(range(tokens))]


@pytest.mark.parametrize("starts", [0, 43, [7, 30]])
@pytest.mark.parametrize("interleaved, inplace", [(False, True), (True, False)])
def test_a_batch(starts, interleaved, inplace):
    x = heads(2, 5, 0)[0]
    before, exact = x.clone(), rotated(x, radians_from(starts), interleaved)
    offsets = integers(starts) if isinstance(starts, list) else starts
    out = apply_rotary_emb(x, *TABLES, interleaved, inplace, offsets)
    assert_near(out, exact)
    assert out is x if inplace else torch.equal(x, before)


@pytest.mark.parametrize(
    "starts, positions", [(3, [3, 4, 3, 4, 5, 0]), ([9, 1, 20], [9, 10, 20, 21, 22, 0])]
)
def test_packed_sequences_and_a_row_of_padding(starts, positions):
    x = heads(1, 6, 0)[0][0]
    starts = integers(starts) if isinstance(starts, list) else starts
    out = apply_rotary_emb(x, *TABLES, True, False, starts, integers([0, 2, 2, 5]), 3)
    assert_near(out, rotated(x, RADIANS[positions], True))


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_plain_torch_form(interleaved):
    x, radians = heads(2, 5, 0)[0].double(), radians_from([7, 30])
    out = apply_rotary_emb_torch(x, radians.cos(), radians.sin(), interleaved)
    assert_near(out, rotated(x, radians, interleaved))


@pytest.mark.parametrize("key_start", [None, 10])
def test_fused_heads_of_q_k_and_v(key_start):
    q, k, v = heads(2, 5, 5)
    key_tables = [table[key_start:] for table in TABLES] if key_start else []
    qkv = torch.cat([q, k, v], 2)
    assert apply_rotary_emb_qkv_(qkv, *TABLES, *key_tables, num_heads_q=Q_HEADS) is qkv
    exact = rotated(q, radians_from(0)), rotated(k, radians_from(key_start or 0)), v
    assert_near(qkv, torch.cat(exact, 2))


def test_stacked_keys_and_values():
    _, k, v = heads(2, 0, 5)
    kv = apply_rotary_emb_kv_(torch.stack([k, v], 2), *TABLES, seqlen_offsets=4)
    assert_near(kv, torch.stack([rotated(k, radians_from(4)), v], 2))


def test_the_module_grows_its_tables_and_survives_a_cast():
    module = RotaryEmbedding(DIM // 2, device=DEVICE).half()
    assert not module.state_dict()
    qkv = torch.randn(2, 5, 3, KV_HEADS, DIM, device=DEVICE).half()
    for start in (0, 1000, 3):
        radians = angles(integers(range(start, start + 5)), DIM // 2)
        q, k, v = qkv.unbind(2)
        exact = torch.stack([rotated(q, radians), rotated(k, radians), v], 2)
        assert_near(module(qkv.clone(), seqlen_offset=start), exact)


def test_xpos_scales_queries_and_keys_oppositely():
    q, k, v = heads(2, 5, 5)
    module, starts = RotaryEmbedding(DIM // 2, scale_base=64, device=DEVICE), integers([7, 30])
    with pytest.raises(nereid.InvalidArgument, match="needs max_seqlen"):
        module(q, torch.stack([k, v], 2), starts)
    exact_q, exact_k = (rotated(each, radians_from([7, 30])) for each in (q, k))
    decay = (torch.arange(0, DIM // 2, 2, device=DEVICE) + 0.2 * DIM) / (0.7 * DIM)
    from_middle = starts[:, None] + integers(range(5)) - 24
    scale = decay.tile(2) ** (from_middle[..., None, None] / 64)
    exact_q[..., : DIM // 2] *= scale
    exact_k[..., : DIM // 2] /= scale
    q, kv = module(q, torch.stack([k, v], 2), starts, max_seqlen=48)
    assert_near(q, exact_q)
    assert_near(kv, torch.stack([exact_k, v], 2))


@pytest.mark.parametrize(
    "words, options",
    [
        ("48 rows", lambda: {"seqlen_offsets": 44}),
        ("48 rows", lambda: {"seqlen_offsets": -1}),
        ("seqlen_offsets must be", lambda: {"seqlen_offsets": integers([1])}),
        ("3 with cu_seqlens", lambda: {"cu_seqlens": integers([0, 5, 10])}),
    ],
)
def test_positions_that_do_not_fit_are_refused(words, options):
    with pytest.raises(nereid.InvalidArgument, match=words):
        apply_rotary_emb(heads(2, 5, 0)[0], *TABLES, **options())


def test_a_gradient_and_an_uneven_split_are_refused():
    with pytest.raises(nereid.Unsupported, match="needs a gradient"):
        apply_rotary_emb(heads(2, 5, 0)[0].requires_grad_(), *TABLES)
    with pytest.raises(nereid.InvalidArgument, match="num_heads_q"):
        apply_rotary_emb_qkv_(torch.cat(heads(2, 5, 5), 2), *TABLES, num_heads_q=3)
