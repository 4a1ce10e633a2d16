"""The linear module, which holds either GPTQ's tensors or their packed form."""

from collections.abc import Callable
from typing import Any

import torch

import nereid
from nereid import GptqTensors, PackedFormat, PackedWeights

_NAMES = GptqTensors._fields


def kernel_device(tensor_device: torch.device | None = None) -> torch.device:
    """Where kernels can run on a tensor: where it is, if that is a GPU."""
    if tensor_device is not None and tensor_device.type == "cuda":
        return tensor_device
    return torch.device("cpu" if nereid.device().interpreted else "cuda")


def check_layer(bits: int, group_size: int, inputs: int, outputs: int) -> None:
    if bits not in (2, 4, 8):
        raise nereid.Unsupported(f"weights must have 2, 4 or 8 bits, not {bits} bits")
    if min(inputs, outputs) < 1 or inputs % 32 or outputs % 32:
        raise nereid.Unsupported(
            f"inputs and outputs must be multiples of 32, not {inputs} and {outputs}"
        )
    if group_size < 1 and group_size != -1:
        raise nereid.InvalidArgument(f"the group size must be positive or -1, not {group_size}")


@torch.library.custom_op("nereid::quantized_linear_backward", mutates_args=())
def _input_gradient(
    gradient: torch.Tensor, packed: torch.Tensor, fields: list[int]
) -> torch.Tensor:
    """One operator, so that no compiler keeps the dense matrix for longer than this."""
    format = PackedFormat(*fields)
    dense = gradient.new_empty(format.inputs, format.outputs)
    return gradient @ nereid.dequantize_weights(PackedWeights(packed, format), dense).T


@_input_gradient.register_fake
def _empty_input_gradient(
    gradient: torch.Tensor, packed: torch.Tensor, fields: list[int]
) -> torch.Tensor:
    return gradient.new_empty(gradient.shape[0], PackedFormat(*fields).inputs)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, packed: torch.Tensor, format: Any, bias: Any) -> Any:
        ctx.save_for_backward(packed)
        ctx.format = format
        return nereid.quantized_linear(x, PackedWeights(packed, format), bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _input_gradient(gradient, ctx.saved_tensors[0], list(ctx.format)), None, None, None


class QuantLinear(torch.nn.Module):
    """A linear layer with GPTQ's state dict. With `v2`, zero points are stored as they are.

    Its first call, or `repack`, replaces the buffers with the packed weights.
    """

    packed: torch.Tensor | None
    bias: torch.Tensor | None

    def __init__(
        self,
        bits: int,
        groupsize: int,
        infeatures: int,
        outfeatures: int,
        bias: bool,
        *,
        v2: bool = False,
    ) -> None:
        super().__init__()
        check_layer(bits, groupsize, infeatures, outfeatures)
        self.bits, self.infeatures, self.outfeatures, self.v2 = bits, infeatures, outfeatures, v2
        self.groupsize = infeatures if groupsize == -1 else groupsize
        self.maxq = 2**bits - 1
        self.format: PackedFormat | None = None
        groups = -(-infeatures // self.groupsize)
        buffers = {
            "qweight": torch.zeros(infeatures * bits // 32, outfeatures, dtype=torch.int32),
            "qzeros": torch.zeros(groups, outfeatures * bits // 32, dtype=torch.int32),
            "scales": torch.zeros(groups, outfeatures, dtype=torch.float16),
            "g_idx": torch.arange(infeatures, dtype=torch.int32) // self.groupsize,
            "bias": torch.zeros(outfeatures, dtype=torch.float16) if bias else None,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self.register_buffer("packed", None, persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.format is None:
            self.repack()
        assert self.format is not None
        rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
        if x.dtype == torch.float32:
            rows = rows.half()
        if rows.requires_grad and torch.is_grad_enabled():
            product: Any = _Product  # Its `apply` has no annotations.
            out: torch.Tensor = product.apply(rows, self.packed, self.format, self.bias)
        else:
            out = nereid.quantized_linear(rows, PackedWeights(self.packed, self.format), self.bias)
        return out.view(*x.shape[:-1], self.outfeatures).to(x.dtype)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def repack(self) -> None:
        """Packs the weights, unless they are packed. It waits for the GPU."""
        if self.format is not None:
            return
        tensors = self.gptq_tensors()
        home = tensors.qweight.device
        # Autograd could not save a tensor of inference mode.
        with torch.inference_mode(False):
            moved = GptqTensors(*(each.to(kernel_device(home)).contiguous() for each in tensors))
            packed, self.format = nereid.pack_weights(moved, bits=self.bits, v2=self.v2)
            self.packed = packed.to(home)
        self._buffers.update(dict.fromkeys(_NAMES))

    def gptq_tensors(self) -> GptqTensors:
        """The buffers, or once they are packed, copies."""
        if self.packed is None or self.format is None:
            return GptqTensors(*(self._buffers[name] for name in _NAMES))
        home = self.packed.device
        weights = PackedWeights(self.packed.to(kernel_device(home)), self.format)
        return GptqTensors(*(each.to(home) for each in nereid.unpack_weights(weights)))

    def extra_repr(self) -> str:
        names = ("bits", "groupsize", "infeatures", "outfeatures")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """A cast of the model must not round the scales and the bias."""

        def move(tensor: torch.Tensor) -> torch.Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return torch.nn.Module._apply(self, move, recurse)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self.gptq_tensors()._asdict().items():
            destination[prefix + name] = tensor
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        keys = [prefix + name for name in _NAMES]
        if any(key in state_dict for key in keys):
            self._buffers.update(self.gptq_tensors()._asdict())
            self.packed = self.format = None
        elif self.format is not None:  # An adapter's state dict, say, which leaves this one packed.
            _, _, missing_keys, *_ = rest
            missing_keys += keys
        super()._load_from_state_dict(state_dict, prefix, *rest)
