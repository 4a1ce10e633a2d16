"""What the attention layers of a transformers model do, seen by running it at its full size.

The model has no weights. Each projection gives every token the same pattern, so that all that
differs between two tokens' keys is their rotary.
"""

import re

import torch
import transformers
from transformers import masking_utils

TOKENS = 12
FAR_POSITION = 2**17 - 1  # The last of any chunk, and past any window.
PATTERN = torch.tensor([1.0, 0.25])
# Modules that are slow or large, and that give what they take.
SKIPPED = re.compile(
    r"((?<!Parallel)Experts|Mixer|MambaLayer|DeltaNet|DeltaAttention|Rglru|ShortConv)$"
)
HEAD_NORMS = ("q_norm", "q_layernorm", "query_layernorm")


class Projections(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if function in (torch.Tensor.cos, torch.Tensor.sin) and arguments[0].dim() == 3:
            angles = arguments[0]  # Of a model that makes its frequencies anew for each call.
            return function(angles / angles.amax(1, keepdim=True).clamp(min=1e-30))
        if function is torch.nn.functional.linear:
            shape = (*arguments[0].shape[:-1], arguments[1].shape[0])
        elif function is torch.addmm:
            shape = (arguments[1].shape[0], arguments[2].shape[1])
        else:
            return function(*arguments, **options or {})
        return PATTERN.repeat(shape[-1] // 2 + 1)[: shape[-1]].expand(shape).contiguous()


def rotary_of(keys):
    """The elements that differ between two tokens, and whether their pairs are neighbours.

    All pairs have one angle. Neighbours then give two values, and halves four.
    """
    rotated = keys[-1][(keys[-1] - keys[-2]).abs() > 1e-4]
    values = 1 + (rotated.sort().values.diff() > 1e-4).sum().item()
    return {"rotary_dim": len(rotated), "interleaved": values == 2}


def has_head_norms(layer, head_dim):
    for norm in (getattr(layer, name, None) for name in (*HEAD_NORMS, "qk_norm")):
        if re.search("RMS|L2", type(norm).__name__):
            weight = getattr(norm, "weight", None)
            return weight is None or weight.shape == (head_dim,)
    return False


class Probe:
    """Stands in for attention and for its masks."""

    def __init__(self):
        self.layers = []
        self.masks = []

    def mask(self, **options):
        keys = torch.arange(FAR_POSITION + 1)
        first = torch.tensor(0)

        def keys_seen(position):
            return options["mask_function"](first, first, torch.tensor(position), keys).sum().item()

        options |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        mask = masking_utils.eager_mask(**options)
        try:
            seen = keys_seen(FAR_POSITION)
        except IndexError:  # It looks up which tokens are pictures. The call then has the window.
            self.masks.append((mask, None))
            return mask
        if seen not in (1, len(keys)):
            is_chunked = keys_seen(FAR_POSITION - 1) == seen - 1
            self.masks.append((mask, {"chunk" if is_chunked else "window": seen}))
        return mask

    def reach_of(self, mask, options):
        has_own_keys = mask is None or mask.shape[-1] != TOKENS
        reach = next((reach for known, reach in self.masks if mask is known), {})
        if reach is None or has_own_keys:
            return {"window": options.get("sliding_window")}
        return reach

    def attention(self, layer, q, k, v, attention_mask, **options):
        mask = attention_mask
        hides_future = mask is not None and mask[0, 0, 0, 1] < 0
        sinks = options.get("s_aux", getattr(layer, "sinks", None))
        self.layers.append(
            {
                "q_heads": q.shape[1],
                # JetMoE, whose queries have experts, has repeated its keys by now.
                "kv_heads": k.shape[1] // getattr(layer, "top_k", 1),
                "head_dim": q.shape[3],
                "value_dim": v.shape[3],
                "window": None,
                "chunk": None,
                "causal": bool(hides_future),
                "sinks": sinks is not None,
                "soft_cap": options.get("softcap"),
                "qk_norm": has_head_norms(layer, q.shape[3]),
            }
            | self.reach_of(mask, options)
            | rotary_of(q[0, 0])
        )
        return v.new_zeros(q.shape[0], q.shape[2], q.shape[1], v.shape[3]), None


def fill(model):
    """Each weight becomes a view of one element."""
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            value = 0.1 if "inv_freq" in name else int(buffer.is_floating_point())
            module._buffers[name] = torch.full_like(buffer, value, device="cpu")
        for name, weight in module.named_parameters(recurse=False):
            one = torch.tensor(name != "bias", dtype=weight.dtype)
            module._parameters[name] = torch.nn.Parameter(one.expand(weight.shape), False)
        if SKIPPED.search(type(module).__name__):
            module.forward = lambda *given, **named: given[0] if given else named["hidden_states"]


def first_of(layer, *names):
    return next((getattr(layer, name) for name in names if hasattr(layer, name)), None)


def described_by_attributes(model):
    """For the models whose attention code is their own."""
    for layer in model.modules():
        if not re.fullmatch(r"(?!.*(Vision|Audio|Mimi)).*Attention", type(layer).__name__):
            continue
        heads = first_of(
            layer, "num_heads", "num_attention_heads", "num_attn_heads", "n_heads", "n_head"
        )
        width = first_of(
            layer, "head_dim", "head_size", "attention_head_size", "d_head", "dim_head"
        )
        if width is None and hasattr(layer, "split_size") and heads:
            width = layer.split_size // heads
        if heads is None or width is None:
            continue
        kind = {
            "q_heads": heads,
            "kv_heads": first_of(layer, "num_kv_heads", "num_key_value_heads") or heads,
            "head_dim": width,
            "value_dim": width,
            "window": None,
            "sinks": hasattr(layer, "sinks"),
        }
        if getattr(layer, "attention_type", None) == "local":
            kind["window"] = layer.config.window_size
        yield kind


def built_layers(auto, config):
    """One dict for each attention layer, with the names of `nereid info --model --json`."""
    probe = Probe()
    transformers.AttentionInterface.register("probe", probe.attention)
    transformers.AttentionMaskInterface.register("probe", probe.mask)
    with torch.device("meta"):
        model = auto.from_config(config, attn_implementation="eager", dtype=torch.float32).eval()
    parts = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)]
    if any(part._can_set_attn_implementation() for part in parts):
        model.config._attn_implementation = "probe"
        fill(model)
        tokens = torch.full((1, TOKENS), 5)
        with torch.no_grad(), Projections():
            model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)
    layers = probe.layers or list(described_by_attributes(model))
    sections = [getattr(module, "mrope_section", None) for module in model.modules()]
    sections = [next(iter(each.values())) if isinstance(each, dict) else each for each in sections]
    axes = max(len(each or [0]) for each in sections)
    return [layer | {"position_axes": axes} for layer in layers]
