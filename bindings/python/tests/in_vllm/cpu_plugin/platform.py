"""vLLM's CPU platform, with the CUDA platform's choice of backend, compilation and graphs."""

import torch
from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import DeviceCapability

# vLLM looks these compiled operators up even where it does not use them.
_stand_ins = torch.library.Library("_C", "FRAGMENT")
for name in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new"):
    _stand_ins.define(f"{name}(Tensor(a!) out, Tensor x) -> ()")
_stand_ins.define("weak_ref_tensor(Tensor(a) x) -> Tensor(a)")
_stand_ins.impl("weak_ref_tensor", torch.Tensor.detach, "CompositeExplicitAutograd")
_stand_ins.define("init_cpu_memory_env(int[] nodes) -> ()")
_stand_ins.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")


class InterpretedPlatform(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        """The CUDA build has none for the CPU."""

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "cpu_plugin.worker.InterpretedWorker"
        vllm_config.scheduler_config.async_scheduling = False
        compilation = vllm_config.compilation_config
        compilation.custom_ops = ["none"]
        compilation.pass_config.fuse_norm_quant = compilation.pass_config.fuse_act_quant = False

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        reasons = selected_backend.get_class().validate_configuration(
            device_capability=DeviceCapability(9, 0), **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(f"{selected_backend} is not valid: {reasons}")
        return selected_backend.get_path()

    @classmethod
    def support_static_graph_mode(cls):
        return True

    @classmethod
    def get_static_graph_wrapper_cls(cls):
        return "vllm.compilation.cuda_graph.CUDAGraphWrapper"

    @classmethod
    def graph_pool_handle(cls):
        return 0, 0
