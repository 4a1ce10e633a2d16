"""The files of a GPTQ checkpoint."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

import nereid


class Settings(NamedTuple):
    bits: int
    group_size: int
    desc_act: bool
    v2: bool


def bad_file(message: str) -> nereid.Error:
    error = nereid.Error(message)
    error.code = "bad_file"
    return error


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    try:
        yield
    except (nereid.InvalidArgument, nereid.Unsupported) as error:
        raise type(error)(f"{layer}: {error}") from None


def find_folder(folder_or_name: str | os.PathLike[str], revision: str | None) -> Path:
    if Path(folder_or_name).is_dir():
        return Path(folder_or_name)
    if not isinstance(folder_or_name, str) or folder_or_name.startswith((".", "/", "~")):
        raise bad_file(f"there is no folder {folder_or_name}")
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.safetensors"]
    return Path(snapshot_download(folder_or_name, revision=revision, allow_patterns=patterns))


def read_settings(folder: Path) -> Settings:
    given = _read_json(folder / "config.json").get("quantization_config")
    if not given and not (folder / "quantize_config.json").exists():
        raise bad_file(
            f"{folder} is no GPTQ checkpoint: it has no quantize_config.json, and its config.json "
            "has no quantization_config"
        )
    return parse_settings(given or _read_json(folder / "quantize_config.json"), str(folder))


def parse_settings(given: object, source: str) -> Settings:
    if not isinstance(given, dict):
        raise bad_file(f"{source} has the quantization settings {given!r}, not an object")
    method = str(given.get("quant_method") or "gptq").lower()
    format = str(given.get("checkpoint_format") or given.get("format") or "gptq").lower()
    if given.get("is_marlin_format"):
        format = "marlin"
    if method != "gptq":
        raise nereid.Unsupported(f"{source} was quantized by {method}, and only gptq is served")
    if format not in ("gptq", "gptq_v2"):
        raise nereid.Unsupported(f"{source} has the format {format}, not gptq or gptq_v2")
    bits, group_size = given.get("bits"), given.get("group_size", -1)
    if type(bits) is not int or type(group_size) is not int:
        raise bad_file(f"{source} has bits {bits!r} and group_size {group_size!r}, not integers")
    return Settings(bits, group_size, bool(given.get("desc_act")), format == "gptq_v2")


def quantized_layers(keys: Collection[str], settings: Settings) -> list[str]:
    """From the names of a checkpoint's tensors. Without act-order, `g_idx` is implied."""
    layers = sorted(key.removesuffix(".qweight") for key in keys if key.endswith(".qweight"))
    if not layers:
        raise bad_file("the checkpoint has no quantized layer: no safetensors key ends in .qweight")
    needed = ("qzeros", "scales", "g_idx") if settings.desc_act else ("qzeros", "scales")
    for key in (f"{layer}.{name}" for layer in layers for name in needed):
        if key not in keys:
            raise bad_file(f"the checkpoint has no {key}")
    return layers


class Shards:
    """The safetensors files, which are read one tensor at a time."""

    def __init__(self, folder: Path) -> None:
        indices = sorted(folder.glob("*.safetensors.index.json"))
        if (folder / "model.safetensors").exists():
            self._paths = [folder / "model.safetensors"]
        elif indices:
            names = set(_read_json(indices[0]).get("weight_map", {}).values())
            self._paths = [folder / name for name in sorted(names)]
        else:  # AutoGPTQ names its one file after the settings.
            self._paths = sorted(folder.glob("*.safetensors"))
            if len(self._paths) != 1:
                raise bad_file(
                    f"{folder} needs one .safetensors file or an index, "
                    f"but has {len(self._paths)} such files and no index"
                )
        self.keys = {key for file in self._files() for key in file.keys()}  # noqa: SIM118

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for file in self._files():
            yield from ((key, file.get_tensor(key)) for key in file.keys())  # noqa: SIM118

    def _files(self) -> Iterator[Any]:
        import safetensors

        safe_open: Any = safetensors.safe_open  # Only some releases annotate it.
        for path in self._paths:
            try:
                with safe_open(path, "pt") as file:
                    yield file
            except (OSError, safetensors.SafetensorError) as error:
                raise bad_file(f"{path} cannot be read: {error}") from error


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise bad_file(f"{path} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise bad_file(f"{path} holds no JSON object")
    return content
