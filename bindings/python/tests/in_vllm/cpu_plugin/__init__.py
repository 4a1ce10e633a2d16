"""A platform plugin with which the CUDA build of vLLM runs on the CPU, beside the interpreter."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def platform():
    return "cpu_plugin.platform.InterpretedPlatform"


def install():
    """For this process and its children. vLLM finds a platform only by an entry point."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    info = folder / "cpu_plugin-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: cpu_plugin\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[vllm.platform_plugins]\ncpu = cpu_plugin:platform\n")
    sys.path.append(str(folder))
    paths = [folder, Path(__file__).parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ |= {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        # vLLM's own kernels are Triton's, which it keeps without a driver only if GPUs are hidden.
        "TRITON_INTERPRET": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    # Few multiprocessors are quick to interpret, and a small batch fills them.
    os.environ.setdefault("NEREID_INTERPRET_CHIP", "sm_90a:6")
