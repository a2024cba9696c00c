"""Checkpoints in any of the formats, made from ones in bf16."""

import json
import re
import shutil
from pathlib import Path

import huggingface_hub
from safetensors.torch import load_file, save_file

from benchmarks.vllm.formats import FORMATS, Tensors
from benchmarks.vllm.server import FOLDER

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
_LINEAR = re.compile(r"(.*_proj(?:_with_mqa)?)\.weight")


def write(folder: Path, like: Path, tensors: Tensors, **changes: object) -> Path:
    """A model with these tensors, and with the config and the tokenizer of another."""
    shutil.copytree(
        like, folder, ignore=shutil.ignore_patterns("*safetensors*"), dirs_exist_ok=True
    )
    config = json.loads((like / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: it.contiguous() for name, it in tensors.items()}, folder / "model.safetensors")
    return folder


def read(folder: Path) -> Tensors:
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def quantize(tensors: Tensors, format: str, meant: Tensors | None = None) -> Tensors:
    """Every projection, in experts and in attention. `meant` gets the weights that they mean."""
    stored: Tensors = {}
    for name, tensor in tensors.items():
        if found := _LINEAR.fullmatch(name):
            parts, tensor = FORMATS[format].quantize(tensor)
            stored |= {f"{found[1]}.{suffix}": part for suffix, part in parts.items()}
        else:
            stored[name] = tensor
        if meant is not None:
            meant[name] = tensor
    return stored


def granite(format: str = "bf16") -> Path:
    source = Path(huggingface_hub.snapshot_download(GRANITE))
    if format == "bf16":
        return source
    folder = FOLDER / f"granite-{format}"
    if not folder.exists():
        stored = quantize(_with_a_tensor_for_each_expert(read(source)), format)
        part = write(FOLDER / "part", source, stored, quantization_config=FORMATS[format].config)
        part.rename(folder)
    return folder


def _with_a_tensor_for_each_expert(granite: Tensors) -> Tensors:
    tensors = {}
    for name, tensor in granite.items():
        layer, _, kind = name.removesuffix("_linear.weight").rpartition(".")
        projections = {"input": ("gate_proj", "up_proj"), "output": ("down_proj",)}.get(kind)
        if projections is None:
            tensors[name] = tensor
            continue
        for projection, stack in zip(projections, tensor.chunk(len(projections), 1), strict=True):
            for expert, matrix in enumerate(stack):
                tensors[f"{layer}.experts.{expert}.{projection}.weight"] = matrix
    return tensors
