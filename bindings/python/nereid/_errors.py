"""The library's errors."""

# In the order of `nereid::ErrorCode`.
_CODES = (
    "invalid_argument",
    "unsupported",
    "no_device",
    "no_compiler",
    "compile_failed",
    "not_prepared",
    "device_failed",
    "bad_file",
    "pool_full",
)


class Error(RuntimeError):
    """Every failure of the library. `code` names its kind, as in C++."""

    code: str


class InvalidArgument(Error, ValueError):
    """A wrong shape, dtype, option or config."""

    code = "invalid_argument"


class Unsupported(Error, NotImplementedError):
    """A valid request that no kernel serves."""

    code = "unsupported"


def no_dropout(probability: float) -> Unsupported:
    return Unsupported(f"Nereid has no dropout, but its probability is {probability}")


def no_gradient(name: str) -> Unsupported:
    return Unsupported(
        f"{name} needs a gradient, but Nereid has no backward pass. "
        "Call it under torch.no_grad() or torch.inference_mode()"
    )


def old_torch(task: str) -> Unsupported:
    return Unsupported(f"this torch cannot {task}; Nereid needs torch 2.11 or later")


def from_library(code: int, message: bytes) -> Error:
    kind = {0: InvalidArgument, 1: Unsupported}.get(code, Error)
    error = kind(message.decode(errors="replace"))
    error.code = _CODES[code]
    return error
