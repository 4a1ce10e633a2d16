"""A linear layer with GPTQ's quantized weights."""

from typing import Any, NamedTuple

from nereid import _core
from nereid._dispatch import operations
from nereid._interop import AnyTensor, Tensor, empty
from nereid._runtime import Runtime
from nereid._shapes import PackedFormat


class GptqTensors(NamedTuple):
    """A layer as a checkpoint has it."""

    qweight: Any
    qzeros: Any
    scales: Any
    g_idx: Any


class PackedWeights(NamedTuple):
    data: Any
    format: PackedFormat


def pack_weights(
    tensors: GptqTensors,
    *,
    bits: int = 4,
    v2: bool = False,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> PackedWeights:
    """Checks a layer, and copies it into the order that the kernel reads. It waits for the GPU."""
    tensors = GptqTensors(*tensors)
    format = PackedFormat(*_core.packed_format(runtime, stream, tensors, bits, v2))
    data = empty(tensors.qweight, _core.packed_bytes(format), dtype="int8")
    weights = PackedWeights(data, format)
    _core.pack_weights(runtime, stream, tensors, weights)
    return weights


def unpack_weights(
    weights: PackedWeights, *, runtime: Runtime | None = None, stream: int | None = None
) -> GptqTensors:
    """The tensors that were packed, bit for bit. It waits for the GPU."""
    data, format = weights
    tensors = GptqTensors(
        empty(data, format.inputs * format.bits // 32, format.outputs, dtype="int32"),
        empty(data, format.groups, format.outputs * format.bits // 32, dtype="int32"),
        empty(data, format.groups, format.outputs, dtype="float16"),
        empty(data, format.inputs, dtype="int32"),
    )
    _core.unpack_weights(runtime, stream, tensors, weights)
    return tensors


def dequantize_weights(
    weights: PackedWeights,
    dense: AnyTensor,
    *,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """Writes the weights to `dense`, [inputs, outputs] in float16 or bfloat16, and returns it."""
    operations().dequantize_weights(*weights, dense, runtime=runtime, stream=stream)
    return dense


def quantized_linear(
    x: AnyTensor,
    weights: PackedWeights,
    bias: Tensor | None = None,
    *,
    out: AnyTensor | None = None,
    config: dict[str, int] | None = None,
    runtime: Runtime | None = None,
    stream: int | None = None,
) -> AnyTensor:
    """x W + bias, for x of [rows, inputs] in float16 or bfloat16."""
    data, format = weights
    result: AnyTensor = operations().quantized_linear(
        x, data, format, out=out, bias=bias, config=config, runtime=runtime, stream=stream
    )
    return result
