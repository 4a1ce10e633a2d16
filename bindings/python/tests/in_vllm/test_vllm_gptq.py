"""`quantization="nereid"` gives what the dequantised weights give in transformers."""

from unittest import mock

import pytest

import nereid
from engines import assert_generates_alike, engine, graphs, needs_two_devices, random_tokens
from gptq_support import draw_biases, save_quantized, shuffled
from models import small_model

pytestmark = pytest.mark.slow

GPTQ = {"quantization": "nereid", "dtype": "float16"}
TOLERANCE = 3e-2


def act_order(name, inputs):
    return shuffled(inputs, seed=0)


def checkpoint(folder, order_of=act_order, **options):
    model = small_model(initializer_range=0.05, intermediate_size=128, attention_bias=True)
    draw_biases(model)
    model.config.architectures = [type(model).__name__]
    save_quantized(model, folder, order_of, shards=2, **options)
    return model


def test_act_order_biases_and_zero_points(tmp_path):
    model = checkpoint(tmp_path, v2=True)
    with (
        engine(tmp_path, **GPTQ) as llm,
        mock.patch.object(nereid, "quantized_linear", wraps=nereid.quantized_linear) as spy,
    ):
        assert_generates_alike(llm, model, random_tokens(40, 3), 3, TOLERANCE)
    assert spy.call_count >= 3 * 2 * 4  # Steps, layers and projections.


def test_under_compile_and_graphs(tmp_path):
    model = checkpoint(tmp_path, order_of=lambda name, inputs: None)
    with engine(tmp_path, **GPTQ, **graphs("FULL_AND_PIECEWISE")) as llm:
        assert_generates_alike(llm, model, random_tokens(20, 3), 3, TOLERANCE)


@needs_two_devices
def test_in_two_tensor_parallel_processes(tmp_path):
    model = checkpoint(tmp_path)
    with engine(tmp_path, **GPTQ, tensor_parallel_size=2) as llm:
        assert_generates_alike(llm, model, random_tokens(20, 3), 3, TOLERANCE)


def test_a_fused_layer_needs_one_g_idx(tmp_path):
    checkpoint(tmp_path, order_of=lambda name, inputs: shuffled(inputs, sum(name.encode())))
    with pytest.raises(nereid.Unsupported, match="g_idx differ"), engine(tmp_path, **GPTQ):
        pass
