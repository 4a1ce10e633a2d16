"""`quantized_linear`, and the module around it."""

import copy

import numpy as np
import pytest
import torch

import nereid
from gptq_support import quantize
from nereid.gptq import QuantLinear
from support import DEVICE, needs_gpu, normal

INPUTS, OUTPUTS = 256, 64


def layer_and_weights(act_order=False):
    order = torch.randperm(INPUTS) if act_order else None
    state, exact = quantize(normal(INPUTS, OUTPUTS) / 16, order=order)
    state["bias"] = normal(OUTPUTS)
    layer = QuantLinear(4, 64, INPUTS, OUTPUTS, True).to(DEVICE)
    layer.load_state_dict(state)
    return layer, state, exact.double()


def assert_close(actual, exact):
    limit = 8e-3 if actual.dtype == torch.bfloat16 else 1e-3
    assert actual.shape == exact.shape
    assert (actual - exact).norm() <= limit * exact.norm()


def assert_same_state(actual, wanted):
    assert list(actual) == list(wanted)
    assert all(actual[key].dtype == wanted[key].dtype for key in wanted)
    assert all(torch.equal(actual[key], wanted[key]) for key in wanted)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_layer_multiplies_and_gives_its_state_back(act_order, dtype):
    layer, state, exact = layer_and_weights(act_order)
    layer.to(dtype)
    for x in (
        normal(2, 3, INPUTS, dtype=dtype),
        normal(3, INPUTS + 1, dtype=dtype)[:, 1:],
        normal(INPUTS, dtype=dtype),
        normal(0, INPUTS, dtype=dtype),
    ):
        assert layer(x).dtype == dtype
        assert_close(layer(x), x.double() @ exact + state["bias"])
    assert_same_state(copy.deepcopy(layer).state_dict(), state)
    held, given = (sum(each.nbytes for each in all) for all in (layer.buffers(), state.values()))
    assert held <= 1.05 * given


def test_a_packed_layer_loads_another_state():
    (layer, _, _), (_, state, exact) = layer_and_weights(), layer_and_weights(act_order=True)
    layer.repack()
    assert set(layer.load_state_dict({}, strict=False).missing_keys) == set(state)
    assert layer.qweight is None
    layer.load_state_dict(state)
    x = normal(2, INPUTS)
    assert_close(layer(x), x.double() @ exact + state["bias"])


@pytest.mark.parametrize("compiles", [False, True])
def test_gradients_reach_the_input(compiles):
    layer, state, exact = layer_and_weights(act_order=True)
    with torch.inference_mode():
        layer(normal(1, INPUTS))
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiles else layer
    x, gradient = normal(5, INPUTS).requires_grad_(), normal(5, OUTPUTS)
    out = run(x)
    out.backward(gradient)
    assert_close(out, x.double() @ exact + state["bias"])
    assert_close(x.grad, gradient.double() @ exact.T)
    with torch.no_grad():
        assert torch.equal(run(x), out)


@needs_gpu
def test_a_graph_replays_a_layer():
    layer, _, _ = layer_and_weights(act_order=True)
    x = normal(5, INPUTS)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(x)
    x.normal_()
    graph.replay()
    assert torch.equal(out, layer(x))


def test_numpy_arrays_need_only_prepared_kernels():
    _, state, exact = layer_and_weights(act_order=True)
    tensors = nereid.GptqTensors(*(state[key].cpu().numpy() for key in nereid.GptqTensors._fields))
    weights = nereid.pack_weights(tensors, runtime=nereid.Runtime(interpret=True))
    runtime = nereid.Runtime(interpret=True, require_prepared=True)
    shape = nereid.LinearShape(dtype=np.float16, format=weights.format)
    nereid.prepare(shape, max_batch=1, max_length=8, runtime=runtime)
    x = normal(3, INPUTS)
    out = nereid.quantized_linear(x.cpu().numpy(), weights, runtime=runtime)
    assert_close(torch.from_numpy(out).to(DEVICE), x.double() @ exact)
    assert all(map(np.array_equal, nereid.unpack_weights(weights, runtime=runtime), tensors))


def test_what_is_wrong_is_named():
    with pytest.raises(nereid.Unsupported, match="3 bits"):
        QuantLinear(3, 128, INPUTS, OUTPUTS, False)
    layer, _, _ = layer_and_weights()
    with pytest.raises(nereid.InvalidArgument, match=r"x must be \[rows, inputs\]"):
        layer(normal(2, 2 * INPUTS))
    layer, _, _ = layer_and_weights()
    layer.g_idx[7] = 4
    with pytest.raises(nereid.InvalidArgument, match=r"g_idx\[7\] is 4"):
        layer(normal(2, INPUTS))
