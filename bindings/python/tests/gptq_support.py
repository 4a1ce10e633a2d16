"""Rounds weights to GPTQ's format, by code that shares nothing with Nereid's."""

import json

import torch
from safetensors.torch import save_file


def _words(codes, bits):
    """Packs along the first axis."""
    fields = codes.long().unflatten(0, (-1, 32 // bits))
    shifts = torch.arange(0, 32, bits, device=codes.device)[:, None]
    return (fields << shifts).sum(1).int()


def quantize(weight, bits=4, group_size=64, order=None, v2=False):
    """From [inputs, outputs], gives a state dict and the weights that it means, in float32."""
    inputs, most = len(weight), 2**bits - 1
    order = torch.arange(inputs) if order is None else order
    g_idx = (order // group_size).to(weight.device)
    groups = [weight[g_idx == group].float() for group in range(-(-inputs // group_size))]
    low, high = (torch.stack([end(each, 0) for each in groups]) for end in (torch.amin, torch.amax))
    scales = ((high - low) / most).clamp(min=1e-4).half()
    zeros = (-low / scales).round().clamp(1, most)
    codes = ((weight / scales[g_idx]).round() + zeros[g_idx]).clamp(0, most)
    state = {
        "qweight": _words(codes, bits),
        "qzeros": _words(zeros.T - (0 if v2 else 1), bits).T.contiguous(),
        "scales": scales,
        "g_idx": g_idx.int(),
    }
    return state, scales[g_idx] * (codes - zeros[g_idx])


def shuffled(inputs, seed):
    return torch.randperm(inputs, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def draw_biases(model):
    """transformers starts them at zero."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_()


@torch.no_grad()
def save_quantized(model, folder, order_of=lambda name, inputs: None, v2=False, shards=1):
    """Also rounds the model's own weights, so that it is the checkpoint's reference."""
    state = {key: value.half() for key, value in model.state_dict().items()}
    if model.config.tie_word_embeddings:
        del state["lm_head.weight"]
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            tensors, exact = quantize(
                layer.weight.T, order=order_of(name, layer.in_features), v2=v2
            )
            del state[f"{name}.weight"]
            state |= {f"{name}.{key}": value.contiguous() for key, value in tensors.items()}
            layer.weight.copy_(exact.T)
    model.config.save_pretrained(folder)
    settings = {"bits": 4, "group_size": 64, "checkpoint_format": "gptq_v2" if v2 else "gptq"}
    if shards == 1:
        (folder / "quantize_config.json").write_text(json.dumps(settings))
        save_file(state, folder / "gptq_model-4bit-64g.safetensors")
        return state
    change_json(folder / "config.json", quantization_config=settings | {"quant_method": "gptq"})
    files = {key: f"model-{index % shards}.safetensors" for index, key in enumerate(state)}
    for file in set(files.values()):
        save_file({key: state[key] for key in state if files[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return state


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
