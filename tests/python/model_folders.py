"""A model's folder with one block's weights, and transformers' own modules to compare with."""

import copy
import json
import re
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.core_model_loading import revert_weight_conversion

from checkpoints import EXACT_TOLERANCE, TOOL, compare, f32_reference
from model_keys import MULTIMODAL
from small_models import randomize

F32_TOLERANCE = 1e-4
# What the other parts of a layer need.
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "mamba_n_heads": 2}
TOKENS = 40


class NoAttention(torch.nn.Module):  # type: ignore[misc]
    def forward(self, hidden_states: torch.Tensor, **_: Any) -> tuple[torch.Tensor, None]:
        return torch.zeros_like(hidden_states), None


class FeedForward(torch.nn.Module):  # type: ignore[misc]
    """The parts of a decoder layer that come after attention, where no one module holds them."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.outside = [layer]  # In a list, so that its attention is not saved.
        for name, part in layer.named_children():
            if re.search("mlp|moe|router|experts|feedforward", name):
                self.add_module(name, part)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if hasattr(self, "shared_mlp"):
            return self.block_sparse_moe(x) + self.shared_mlp(x)
        layer = copy.copy(self.outside[0])
        others = dict.fromkeys(layer._modules, torch.nn.Identity())
        layer._modules = others | {"self_attn": NoAttention()} | self._modules
        layer._buffers = {"layer_scalar": torch.ones(1)}
        layer.hidden_size_per_layer_input = 0
        return layer(x) - x


def experts_block(model: Any, layer: int = 0) -> tuple[str, Any]:
    """Return the name and the module of the first block that has experts, from `layer` on."""
    name, block = next(
        (name, it)
        for name, it in model.named_modules()
        if hasattr(it, "experts") and int(re.findall(r"layers\.(\d+)", name)[0]) >= layer
    )
    if hasattr(block, "self_attn"):
        return name, FeedForward(block)
    around = name.rpartition(".")[0]
    if getattr(model.get_submodule(around), "shared_mlp", None) is not None:
        return around, FeedForward(model.get_submodule(around))
    return name, block


class Folder:
    def __init__(self, work: Path) -> None:
        self.work, self.path = work, work / "model"
        self.path.mkdir()
        self.weights = self.path / "model.safetensors"

    def write_config(self, family: str, settings: dict[str, Any], **outer: Any) -> None:
        text = ATTENTION | settings
        if family == "lfm2_moe":
            text["layer_types"] = ["conv"] * text.get("num_hidden_layers", 32)
        config = {"text_config": text} if family in MULTIMODAL else text
        config = {"model_type": family, "dtype": "float32"} | config | outer
        (self.path / "config.json").write_text(json.dumps(config))

    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self.path).get_text_config()

    def configure(self, family: str, settings: dict[str, Any]) -> Any:
        """Write a config, and return transformers' model of it, which has no weights."""
        self.write_config(family, settings)
        auto = "AutoModelForImageTextToText" if family in MULTIMODAL else "AutoModelForCausalLM"
        with torch.device("meta"):
            return getattr(transformers, auto).from_config(
                transformers.AutoConfig.from_pretrained(self.path), experts_implementation="eager"
            )

    def save_block(
        self, family: str, settings: dict[str, Any], fused: bool = False, layer: int = 0
    ) -> Any:
        """Store only the block's weights, so that a default size costs little."""
        model = self.configure(family, settings)
        prefix, block = experts_block(model, layer)
        block.to_empty(device="cpu")
        table = getattr(getattr(block, "gate", None), "tid2eid", None)
        if table is not None:
            del block.gate.tid2eid
        randomize(block, gain=8 if "swiglu_limit" in settings else 1)
        if table is not None:
            ids = torch.rand(len(table), block.experts.num_experts).argsort()
            block.gate.register_buffer("tid2eid", ids[:, : table.shape[1]])
        self._saved = model, prefix, block
        self.store_block(fused)
        return block.eval()

    def store_block(self, fused: bool = False) -> None:
        """Store the present values of the block that `save_block` made."""
        model, prefix, block = self._saved
        tensors = block.state_dict(prefix=f"{prefix}.")
        tensors = tensors if fused else revert_weight_conversion(model, tensors)
        save_file({name: it.contiguous().clone() for name, it in tensors.items()}, self.weights)

    def change(self, tensors: dict[str, torch.Tensor | None]) -> None:
        stored = load_file(self.weights) | tensors
        kept = {name: it.contiguous().clone() for name, it in stored.items() if it is not None}
        save_file(kept, self.weights)

    def tool(self, command: str, *options: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [TOOL, command, self.path, *options], capture_output=True, text=True, check=False
        )

    def run(self, inputs: dict[str, torch.Tensor], *options: str) -> torch.Tensor:
        given, got = self.work / "x.safetensors", self.work / "y.safetensors"
        save_file(inputs, given)
        files: list[str | Path] = ["--in", self.path, "--in", given, "--out", got]
        done = self.tool("run", *files, "--fallback", "never", *options)
        assert done.returncode == 0, done.stderr
        return load_file(got)["y"].clone()

    def check(
        self,
        block: Any,
        dtype: torch.dtype = torch.float32,
        target: str = "eigen",
        tolerance: float | None = None,
        layer: int | None = None,
    ) -> None:
        config = self.config()
        inputs = {"x": torch.randn(TOKENS, config.hidden_size).to(dtype)}
        if getattr(block, "is_hash", False):
            inputs["token_ids"] = torch.randint(config.vocab_size, [TOKENS], dtype=torch.int32)
        y = self.run(
            inputs, "--target", target, *([] if layer is None else ["--layer", str(layer)])
        )
        tolerance = tolerance or (F32_TOLERANCE if dtype == torch.float32 else EXACT_TOLERANCE)
        x, *others = inputs.values()
        matches, worst = compare(y, f32_reference(block, x, tolerance, *others))
        assert matches, worst
        assert y.dtype == dtype

    def refusal(self) -> str:
        done = self.tool("graph")
        assert done.returncode in (2, 3), done.stdout
        assert self.tool("run", "--in", self.path, "--random", "1").stderr == done.stderr
        return done.stderr
