"""Stores a block of a model's folder in a quantized format."""

import json
import re
from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file

from checkpoints import W8A8_TOLERANCE
from model_folders import Folder
from model_keys import KEYS
from stored_formats import Format

# Quantized rows are multiples of 32.
WIDTHS = {
    "hidden_size": 96,
    "intermediate_size": 64,
    "moe_intermediate_size": 64,
    "moe_latent_size": 32,
    "moe_shared_expert_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
    "shared_intermediate_size": 32,
}


def split_experts(stored: dict[str, torch.Tensor], transposed: bool) -> dict[str, Any]:
    """Fused experts as linear layers of their own, which is how quantizers save them."""
    changes: dict[str, Any] = {}
    for name, fused in stored.items():
        experts, _, kind = name.rpartition(".")
        if fused.dim() == 3:
            changes[name] = None
            kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
            for e, matrix in enumerate(fused.mT if transposed else fused):
                for part, rows in zip(kinds, matrix.chunk(len(kinds)), strict=True):
                    changes[f"{experts}.{e}.{part}.weight"] = rows
    return changes


def set_values(block: Any, values: torch.Tensor) -> None:
    tensors = list(block.state_dict().values())
    for tensor, part in zip(tensors, values.split([it.numel() for it in tensors]), strict=True):
        tensor.copy_(part.view(tensor.shape))


def quantize(
    folder: Folder,
    family: str,
    format: Format,
    draw_for: Callable[[str], Any] | None = None,
    **outer: Any,
) -> Any:
    """Store a block in the format, and return transformers' module with the same values."""
    settings = KEYS[family] | {key: WIDTHS[key] for key in KEYS[family].keys() & WIDTHS}
    block = folder.save_block(family, settings)
    # Numbering the block's values shows where each one is stored.
    values = torch.cat([it.flatten() for it in block.state_dict().values()])
    set_values(block, torch.arange(len(values)))
    folder.store_block()
    folder.change(split_experts(load_file(folder.weights), transposed=family == "llama4"))
    changes: dict[str, Any] = {}
    for name, places in load_file(folder.weights).items():
        draw = draw_for(name) if draw_for else format.draw
        changes[name] = values[places.long()]
        if re.search(r"(_proj|w\d)\.weight", name) and draw:
            parts, values[places.long()] = draw(*places.shape)
            changes |= {name: None} | {name.removesuffix("weight") + it: parts[it] for it in parts}
    set_values(block, values)
    folder.change(changes)
    for file, content in format.files.items():
        kind = content.get("model_quant_type")
        types = {name: kind for name in changes if kind and "_proj" in name}
        (folder.path / file).write_text(json.dumps(content | types))
    folder.write_config(family, settings, quantization_config=format.config, **outer)
    return block


def check(folder: Folder, block: Any, format: Format, target: str = "cpu") -> None:
    folder.check(block, target=target, tolerance=W8A8_TOLERANCE * format.int8_activations)
