"""What src/torch_call.cpp asks of torch, to decide whether a call may bypass the dispatcher."""

import ctypes
from typing import Any, NamedTuple

import torch
from torch.utils._device import DeviceContext

_C: Any = torch._C

# Each gives something true while torch wants to see operators.
activity_probes = (
    _C._len_torch_dispatch_stack,
    _C._are_functorch_transforms_active,
    _C._is_tracing,
)
has_function_mode = _C._is_torch_function_mode_enabled
forward_ad_names = vars(torch.autograd.forward_ad)
is_grad_enabled = torch.is_grad_enabled
requires_grad = _C.TensorBase.requires_grad
increment_versions = _C._increment_version


def has_only_device_modes() -> bool:
    """`torch.set_default_device` leaves a mode on for good, which concerns only factories."""
    for index in range(_C._len_torch_function_stack()):
        if type(_C._get_function_stack_at(index)) is not DeviceContext:
            return False
    return True


def is_plain_type(kind: Any) -> bool:
    """A subclass with `__torch_dispatch__` shows in the dispatch keys."""
    is_silent = kind is torch.Tensor or kind.__torch_function__ is _C._disabled_torch_function_impl
    return is_silent and key_layout is not _UNKNOWN


class KeyLayout(NamedTuple):
    """Where a tensor's dispatch keys are.

    They tell at once whether it is wrapped, negated, sparse, a ZeroTensor and so on. torch takes
    150 ns to give them, which is too long to spend on each tensor, so they are read in place.
    """

    impl_offset: int  # Bytes from the Python object to the pointer to its TensorImpl.
    keys_offset: int  # Bytes from the TensorImpl to its keys.
    plain_keys: int


_UNKNOWN = KeyLayout(0, 0, 0)
_PLAIN_KEYS = "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView"
_WORD_BYTES = 8
_TENSOR_IMPL_BYTES = 208  # torch asserts this bound on itself.


def _offset_of(word_by_address: dict[int, int], size: int) -> int | None:
    """The first offset at which each of these objects holds its word."""
    for offset in range(0, size, _WORD_BYTES):
        if all(
            ctypes.c_uint64.from_address(address + offset).value == word
            for address, word in word_by_address.items()
        ):
            return offset
    return None


def _find_key_layout() -> KeyLayout:
    """By tensors whose keys are known, so it assumes nothing of this torch's version. If it fails,
    no tensor is plain, and every call goes through the dispatcher."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch(), _C._DisableFuncTorch():
        dense = torch.empty(1, device="cpu")
        samples: list[Any] = [dense, torch._neg_view(dense), torch.empty(1, device="meta")]
        impls = {id(each): each._cdata for each in samples}
        keys = {each._cdata: _C._dispatch_keys(each).raw_repr() for each in samples}
    impl_offset = _offset_of(impls, _C.TensorBase.__basicsize__)
    keys_offset = _offset_of(keys, _TENSOR_IMPL_BYTES)
    if impl_offset is None or keys_offset is None:
        return _UNKNOWN
    plain_keys = 0
    for name in _PLAIN_KEYS.split():
        plain_keys |= _C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr()
    return KeyLayout(impl_offset, keys_offset, plain_keys)


key_layout = _find_key_layout()
