"""vLLM's CPU worker, which also captures graphs."""

import contextlib
from unittest import mock

import torch
from triton.runtime import interpreter
from vllm.compilation import monitor
from vllm.compilation.cuda_graph import CUDAGraphWrapper
from vllm.config import CUDAGraphMode
from vllm.distributed.parallel_state import GroupCoordinator
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.workspace import init_workspace_manager

from cpu_plugin import graphs

# The warm-up samples, with a kernel that Triton's interpreter cannot run.
topk_topp_sampler.HAS_TRITON = False
topk_topp_sampler.apply_top_k_top_p_cpu = topk_topp_sampler.apply_top_k_top_p_pytorch
# Nor can that of Triton 3.6 convert an argument that is a bool.
_convert = interpreter._implicit_cvt
interpreter._implicit_cvt = lambda value: value if isinstance(value, bool) else _convert(value)


class InterpretedWorker(CPUWorker):
    def compile_or_warm_up_model(self):
        times = super().compile_or_warm_up_model()
        config, runner = self.vllm_config, self.model_runner
        if mode := config.compilation_config.cudagraph_mode:
            # The first model runner does this when it loads the model, but not on the CPU.
            if mode.has_full_cudagraphs() and not getattr(config, "use_v2_model_runner", True):
                runner.model = CUDAGraphWrapper(runner.model, config, CUDAGraphMode.FULL)
                runner.get_model = runner.model.unwrap
            monitor.cudagraph_capturing_enabled = True  # In 0.26, an earlier engine leaves it off.
            init_workspace_manager(self.device)
            with (
                mock.patch.multiple(torch.cuda, CUDAGraph=graphs.Graph, graph=graphs.capture),
                mock.patch.object(GroupCoordinator, "graph_capture", _on_the_same_stream),
            ):
                runner.capture_model()
        return times


def _on_the_same_stream(group, context):
    return contextlib.nullcontext(context)
