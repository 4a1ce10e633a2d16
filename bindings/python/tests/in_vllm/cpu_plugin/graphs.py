"""Stands in for CUDA graphs: a replay repeats the captured operators on the captured tensors.

As on a GPU, no Python of the model or the backend runs, and arguments on the host stay fixed.
"""

import contextlib
from functools import partial
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime.interpreter import GridExecutor
from vllm.model_executor.layers.attention import attention


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator is torch.ops.vllm.unified_attention_with_output.default:
            with self:  # This operator is Python, which a graph sees through.
                return attention.unified_attention_with_output(*args, **kwargs)
        return self.record(partial(operator, *args, **kwargs))

    def record(self, launch):
        with _disable_current_modes():
            result = launch()
        self.launches.append((launch, result))
        return result

    @torch.inference_mode()
    def replay(self):
        for launch, captured in self.launches:
            for old, new in zip(tree_leaves(captured), tree_leaves(launch()), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def reset(self):
        self.launches.clear()


@contextlib.contextmanager
def capture(graph, pool=None, stream=None):
    launch = GridExecutor.__call__

    def record_triton(*args, **kwargs):
        return graph.record(partial(launch, *args, **kwargs))

    with graph, mock.patch.object(GridExecutor, "__call__", record_triton):
        yield
