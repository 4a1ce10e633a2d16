"""Builds a transformers model around a GPTQ checkpoint, with no dense copy of its layers."""

import os
from typing import Any

import torch

import nereid
from nereid.gptq._checkpoint import (
    Settings,
    Shards,
    bad_file,
    find_folder,
    naming,
    quantized_layers,
    read_settings,
)
from nereid.gptq._quant_linear import QuantLinear, kernel_device


def from_pretrained(
    folder_or_name: str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float16,
    device: torch.device | str | None = None,
    revision: str | None = None,
) -> Any:
    """A causal language model whose quantized layers are `QuantLinear`, packed and ready.

    Its attention is transformers' own, until `make_quant_attn` replaces it.
    """
    import transformers

    folder = find_folder(folder_or_name, revision)
    settings = read_settings(folder)
    shards = Shards(folder)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype, trust_remote_code=False
        )
    names = quantized_layers(shards.keys, settings)
    place = kernel_device() if device is None else torch.device(device)
    _allocate(model, names, place)
    for name in names:
        with naming(name), place:
            has_bias = f"{name}.bias" in shards.keys
            model.set_submodule(name, _layer_for(model, name, has_bias, settings))
    _fill(model, shards, settings)
    for name in names:
        with naming(name):
            model.get_submodule(name).repack()
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return model.eval()


def _allocate(model: Any, quantized: list[str], device: torch.device) -> None:
    for name, module in model.named_modules():
        if name not in quantized:
            module.to_empty(device=device, recurse=False)
    # Only buffers that no checkpoint has, such as rotary frequencies, need their first values.
    for parameter in model.parameters():
        parameter._is_hf_initialized = True
    model.initialize_weights()
    model.tie_weights()


def _layer_for(model: Any, name: str, has_bias: bool, settings: Settings) -> QuantLinear:
    try:
        dense = model.get_submodule(name)
    except AttributeError:
        dense = None
    if isinstance(dense, torch.nn.Linear):
        outputs, inputs = dense.weight.shape
    elif type(dense).__name__ == "Conv1D":  # GPT-2's transposed linear layer.
        inputs, outputs = dense.weight.shape
    else:
        raise nereid.Unsupported(f"{type(model).__name__} has no linear layer of this name")
    has_bias = has_bias or dense.bias is not None
    return QuantLinear(
        settings.bits, settings.group_size, inputs, outputs, has_bias, v2=settings.v2
    )


def _fill(model: Any, shards: Shards, settings: Settings) -> None:
    targets = model.state_dict()
    filled = set()  # By address, as tied weights have two names.
    for key, tensor in shards.tensors():
        if (target := targets.get(key)) is None:
            continue
        are_floats = tensor.is_floating_point() and target.is_floating_point()
        if tensor.shape != target.shape or not (are_floats or tensor.dtype == target.dtype):
            raise bad_file(
                f"{key} is {tensor.dtype} {list(tensor.shape)}, but the model, with "
                f"{settings.bits} bits and a group size of {settings.group_size}, needs "
                f"{target.dtype} {list(target.shape)}"
            )
        filled.add(target.copy_(tensor).data_ptr())
    for key, target in targets.items():
        if target.data_ptr() not in filled and not key.endswith(".g_idx"):
            raise bad_file(f"the checkpoint has no {key}")
