"""The host's time for a warm launch by `TritonKernel` and `JitKernel`, beside Triton's own."""

import statistics
from typing import Any

import torch
import triton
import triton.language as tl
from calls import Call, host_microseconds

import nereid

COUNT = 1024
CONFIGS = [triton.Config({"BLOCK": block}, num_stages=1) for block in (256, 512)]
SOURCE = """
extern "C" __global__ void axpy(float a, const float* x, float* y, int n) {
  const int end = min(n, int(blockIdx.x + 1) * BLOCK);
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < end; i += blockDim.x) y[i] += a * x[i];
}"""


def axpy(a: Any, x: Any, y: Any, n: Any, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at, at < n) + a * tl.load(x + at, at < n), at < n)


def by_block(meta: dict[str, Any]) -> tuple[int]:
    return ((meta["n"] + meta["BLOCK"] - 1) // meta["BLOCK"],)


def launches(x: torch.Tensor, y: torch.Tensor) -> dict[str, dict[str, Call]]:
    """For each way to call a kernel, that call by each launcher."""

    def fixed(kernel: Any) -> Call:
        return lambda: kernel[(4,)](0.5, x, y, COUNT, BLOCK=256)

    def tuned(kernel: Any) -> Call:
        return lambda: kernel[by_block](0.5, x, y, COUNT)

    rows = {}
    for name, call, configs in [("Fixed", fixed, []), ("Autotuned", tuned, CONFIGS)]:
        tritons = triton.jit(axpy)
        if configs:
            tritons = triton.autotune(configs, ["n"], restore_value=["y"])(tritons)
        parameters = {"a": "f32", "x": "*f32", "y": "*f32", "n": "i32"}
        in_cuda = nereid.JitKernel(
            "axpy", SOURCE, parameters, configs=configs, key=["n"], restore_value=["y"]
        )
        rows[name] = {
            "Triton": call(tritons),
            "TritonKernel": call(nereid.TritonKernel(tritons)),
            "JitKernel": call(in_cuda),
        }
    return rows


def main() -> None:
    print(f"{nereid.device().name}, Triton {triton.__version__}: microseconds for each launch")
    x, y = (torch.zeros(COUNT, device="cuda") for _ in range(2))
    for row, calls in launches(x, y).items():
        for call in calls.values():
            call()
        times = {name: statistics.median(each) for name, each in host_microseconds(calls).items()}
        for name, time in times.items():
            print(f"{row:10} {name:13} {time:6.2f} {time / times['Triton']:5.2f} of Triton's")


if __name__ == "__main__":
    main()
