"""These tests need vLLM: `tools/dev vllm` installs it, and runs them."""

import importlib.util
import os

import torch

if importlib.util.find_spec("vllm") is None:
    collect_ignore_glob = ["test_*.py"]
else:
    # Without these, vLLM probes an outside address and reports its use.
    os.environ |= {
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    # Engines run in this process, so that tests see their calls. Workers import from this folder.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    # A GPU's tests then need neither package.
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = os.environ["VLLM_USE_DEEP_GEMM"] = "0"
    if not torch.cuda.is_available():
        import cpu_plugin

        cpu_plugin.install()
