import pytest
import torch
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import nereid
from support import DIM, angles, assert_near, heads, integers, normal, rotated


def test_triton_rotate_half_rotates_q_and_k_alike_under_every_config():
    qkv = normal(2, 5, 3, 4, DIM)
    positions = integers([range(5), range(2000, 2005)], torch.int64)
    usual, tuned = qkv.clone(), qkv.clone()
    nereid.triton_rotate_half_(usual[:, :, :2], positions)
    config = {"BLOCK_HEIGHT": 2, "BLOCK_WIDTH": 16, "num_warps": 1}
    nereid.triton_rotate_half_(tuned[:, :, :2], positions, config)
    assert_near(
        usual[:, :, :2].flatten(2, 3), rotated(qkv[:, :, :2].flatten(2, 3), angles(positions))
    )
    assert torch.equal(usual[:, :, 2], qkv[:, :, 2])
    assert torch.equal(tuned, usual)
    assert any("BLOCK_HEIGHT=2 BLOCK_WIDTH=16" in each.constants for each in nereid.kernels())


def test_triton_rotate_half_refusals():
    qkv, positions = normal(1, 5, 3, 4, DIM), integers([range(5)])
    with pytest.raises(nereid.InvalidArgument, match=r"qk must be \[batch, seq, 2"):
        nereid.triton_rotate_half_(qkv, positions)
    with pytest.raises(nereid.InvalidArgument, match="no constant BLOCK_M"):
        nereid.triton_rotate_half_(qkv[:, :, :2], positions, {"BLOCK_M": 4})


def test_partial_interleaved_and_inverse_into_other_tensors():
    q, k, _ = heads(2, 5, 5)
    positions = integers(range(5))
    q_out, k_out = torch.empty_like(q), torch.empty_like(k)
    rotary = nereid.Rotary(positions, 500.0, rotary_dim=32, interleaved=True, inverse=True)
    nereid.rope(q, k, rotary, q_out=q_out, k_out=k_out)
    for given, out in ((q, q_out), (k, k_out)):
        assert_near(out, rotated(given, -angles(positions, 32, 500.0), interleaved=True))
    with pytest.raises(nereid.InvalidArgument, match="k_out must be"):
        nereid.rope(q, k, rotary, q_out=q_out)


def test_sections_and_frequencies_of_ones_own():
    q = normal(1, 3, 2, DIM)
    radians = torch.rand(DIM // 2, dtype=torch.float64)
    frequencies = nereid.RopeFrequencies.from_radians(radians.tolist(), magnitude=2)
    positions = integers([[1, 2, 3], [7, 8, 9]])
    by_pair = positions[[0] * 8 + [1] * 24].T
    exact = 2 * rotated(q, by_pair * radians.to(q.device))
    nereid.rope(q, None, nereid.Rotary(positions, frequencies=frequencies, sections=(8, 24)))
    assert_near(q, exact)


SHORT, LONG = [1 + pair / 64 for pair in range(32)], [2 + pair / 4 for pair in range(32)]
ORIGINAL = {"original_max_position_embeddings": 1024}
SCALINGS = {
    "linear": (nereid.LinearScaling(4), {}),
    "dynamic": (nereid.DynamicNtkScaling(4, 4096, 6000), {}),
    "yarn": (
        nereid.YarnScaling(4, 1024, beta_fast=16, beta_slow=2, mscale=0.9, mscale_all_dim=0.5),
        {"beta_fast": 16.0, "beta_slow": 2.0, "mscale": 0.9, "mscale_all_dim": 0.5, **ORIGINAL},
    ),
    "longrope": (
        nereid.LongRopeScaling(SHORT, LONG, 4, 1024, 6000),
        {"short_factor": SHORT, "long_factor": LONG, **ORIGINAL},
    ),
    "llama3": (
        nereid.Llama3Scaling(4, 1024, 2, 5),
        {"low_freq_factor": 2.0, "high_freq_factor": 5.0, **ORIGINAL},
    ),
}


@pytest.mark.parametrize("kind", SCALINGS)
def test_scalings_are_those_of_transformers(kind):
    scaling, fields = SCALINGS[kind]
    parameters = {"rope_type": kind, "rope_theta": 10000.0, "factor": 4.0, **fields}
    config = LlamaConfig(head_dim=DIM, max_position_embeddings=4096, rope_parameters=parameters)
    radians, magnitude = ROPE_INIT_FUNCTIONS[kind](config, seq_len=6000)
    frequencies = nereid.RopeFrequencies(DIM, 10000, scaling)
    assert frequencies.radians == pytest.approx(radians.tolist(), rel=1e-5)
    assert frequencies.magnitude == pytest.approx(magnitude)
