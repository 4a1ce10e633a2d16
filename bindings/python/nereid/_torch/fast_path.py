"""What src/torch_call.cpp asks of torch, to decide whether a call may bypass the dispatcher."""

import ctypes
import functools
import operator
from typing import Any, NamedTuple

import torch
from torch.utils._device import DeviceContext

_C: Any = torch._C

_PLAIN = "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
_plain = map(_C._parse_dispatch_key, [*_PLAIN.split(), "Named"])  # None for one that has gone.
# The dispatch keys that a tensor may have and still be just memory, as bits.
PLAIN_KEYS: int = functools.reduce(
    operator.or_, [_C.DispatchKeySet(key).raw_repr() for key in _plain if key is not None]
)
# A thread includes one of these dispatch keys while a mode, a transform or a tracer is active.
watching_keys = [
    int(_C._dispatch_key_parse(name))
    for name in ("Python", "PreDispatch", "FuncTorchDynamicLayerFrontMode", "Tracer")
]
has_function_mode = _C._is_torch_function_mode_enabled
forward_ad_names = vars(torch.autograd.forward_ad)  # `_current_level` is -1 outside a dual level.
is_grad_enabled = torch.is_grad_enabled
increment_versions = _C._increment_version


def has_only_device_modes() -> bool:
    """`torch.set_default_device` leaves a mode on for good, which concerns only factories."""
    for index in range(_C._len_torch_function_stack()):
        if type(_C._get_function_stack_at(index)) is not DeviceContext:
            return False
    return True


def is_plain_type(kind: Any) -> bool:
    """A subclass with `__torch_dispatch__` shows in the dispatch keys."""
    return kind is torch.Tensor or kind.__torch_function__ is _C._disabled_torch_function_impl


class Internals(NamedTuple):
    """Ways into torch's C++. By way of Python, these questions would take a microsecond a call.

    A tensor's dispatch keys tell at once whether it is wrapped, negated, sparse and so on.
    """

    impl_offset: int  # Bytes from the Python object to the pointer to its TensorImpl.
    keys_offset: int  # Bytes from the TensorImpl to its keys.
    plain_keys: int
    is_key_included: int  # The address of `c10::impl::tls_is_dispatch_key_included`.
    requires_grad: int  # The address of `c10::TensorImpl::requires_grad`.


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


def _address_of(symbol: str) -> int | None:
    function = getattr(ctypes.CDLL(_C.__file__), symbol, None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


def _find_internals() -> Internals | None:
    """Offsets come from tensors whose keys are known, and a symbol spells out its parameters, so a
    torch that differs gives None. Then every call goes through the dispatcher."""
    with _C.DisableTorchFunction(), _C._DisableTorchDispatch(), _C._DisableFuncTorch():
        dense = torch.empty(1, device="cpu")
        samples: list[Any] = [dense, torch._neg_view(dense), torch.empty(1, device="meta")]
        impls = {id(each): each._cdata for each in samples}
        keys = {each._cdata: _C._dispatch_keys(each).raw_repr() for each in samples}
    found: list[Any] = [
        _offset_of(impls, _C.TensorBase.__basicsize__),
        _offset_of(keys, _TENSOR_IMPL_BYTES),
        PLAIN_KEYS,
        _address_of("_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE"),
        _address_of("_ZNK3c1010TensorImpl13requires_gradEv"),
    ]
    return None if None in found else Internals(*found)


internals = _find_internals()
