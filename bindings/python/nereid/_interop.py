"""What depends on the library that a tensor belongs to. Nothing here imports torch first."""

import sys
from typing import Any, Protocol, TypeVar

from nereid._errors import no_gradient, old_torch


class Tensor(Protocol):
    """A tensor of any library that speaks DLPack."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


AnyTensor = TypeVar("AnyTensor", bound=Tensor)

_modules = sys.modules


def is_torch(tensor: object) -> bool:
    return "torch" in _modules and isinstance(tensor, _modules["torch"].Tensor)


def output_like(q: Any, v: Any, heads_first: bool = False, kin: Any = None) -> Any:
    """A dense tensor like q but as wide as v, from the allocator of q's own library.

    With `heads_first`, its heads and tokens lie in memory in the order of q's. A torch tensor
    is made by `kin`, if that is given, and so is of its subclass and is mapped by its vmap.
    """
    if is_torch(q):
        if heads_first and q.ndim >= 3 and q.stride(-2) > q.stride(-3):
            return output_like(q.transpose(-2, -3), v, kin=kin).transpose(-2, -3)
        dtype = _modules["torch"].bfloat16 if q.itemsize == 1 else q.dtype
        return (q if kin is None else kin).new_empty((*q.shape[:-1], v.shape[-1]), dtype=dtype)
    return empty(q, *q.shape[:-1], v.shape[-1])


def empty(like: Any, *shape: int, dtype: str | None = None) -> Any:
    """A dense tensor from the allocator of `like`, with its dtype unless one is named."""
    if is_torch(like):
        return like.new_empty(shape, dtype=getattr(_modules["torch"], dtype) if dtype else None)
    if not hasattr(like, "__array_namespace__"):
        raise TypeError(f"cannot allocate a result like a {type(like).__name__}; give `out`")
    library = like.__array_namespace__()
    kind = getattr(library, dtype) if dtype else like.dtype
    return library.empty(shape, dtype=kind, device=like.device)


def scratch_like(tensor: Any, size: int) -> Any:
    """So many bytes, from the allocator of the tensor's own library."""
    if is_torch(tensor):
        return tensor.new_empty(size, dtype=_modules["torch"].uint8)
    if not hasattr(tensor, "__array_namespace__"):
        raise TypeError(f"cannot allocate scratch memory like a {type(tensor).__name__}")
    library = tensor.__array_namespace__()
    return library.empty(size, dtype=library.uint8, device=tensor.device)


def quick_allocators() -> tuple[Any, Any, Any, Any]:
    """The type that they make, those for the CPU and the current GPU, and what names that GPU.

    torch's compiled graphs allocate so, which saves a microsecond over any public way. They are
    private, so in a torch without them the type is None, and no tensor has it.
    """
    torch = _modules["torch"]
    try:
        guards = torch._C._dynamo.guards
        on_cpu, on_gpu = guards._empty_strided_cpu, guards._empty_strided_cuda
        is_alone = torch.cuda.is_initialized() and torch.cuda.device_count() == 1
        current_gpu = torch._C._cuda_getDevice if torch.version.cuda and not is_alone else None
    except AttributeError:
        return None, None, None, None
    return torch.Tensor, on_cpu, on_gpu, current_gpu


def current_place(stream: int | None) -> tuple[int | None, int]:
    """The GPU, if torch chooses it, and the stream of a call that has no tensors."""
    torch = _modules.get("torch")
    if stream or torch is None or not torch.cuda.is_available():
        return None, stream or 0
    current = torch.cuda.current_stream()
    return current.device_index, current.cuda_stream if stream is None else 0


# The rest is the slow way, for libraries that lack DLPack's exchange table.

_LEGACY_STREAM = 1  # What both protocols call the default stream.


def stream_of(tensor: Any) -> int | None:
    """The stream on which the tensor's library works, if it tells."""
    if is_torch(tensor):
        cuda = _modules["torch"].cuda
        return cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None
    stream: int | None = getattr(tensor, "__cuda_array_interface__", {}).get("stream")
    return 0 if stream == _LEGACY_STREAM else stream


def export(name: str, tensor: Any, stream: int) -> object:
    """A capsule that is ready on the call's stream."""
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} must be a tensor with __dlpack__, not {type(tensor).__name__}")
    if is_torch(tensor):
        try:
            return _modules["torch"].utils.dlpack.to_dlpack(tensor.detach())
        except (BufferError, RuntimeError) as error:
            raise old_torch(f"export {name}, which is {tensor.dtype}") from error
    if getattr(tensor, "requires_grad", False) is True:
        raise no_gradient(name)
    on_cpu = tensor.__dlpack_device__()[0] == 1
    ready_on = None if on_cpu else stream or _LEGACY_STREAM
    try:
        return tensor.__dlpack__(stream=ready_on, max_version=(1, 0))
    except TypeError:  # A producer from before DLPack 1.0, such as NumPy 2.0.
        return tensor.__dlpack__(stream=ready_on)
