"""The examples, and what `tilejit graph` writes, on checkpoints that transformers saves."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from checkpoints import EXACT_TOLERANCE, EXAMPLES, W8A8_TOLERANCE, Checker, f32_reference, tool
from small_models import FAMILIES, HIDDEN, small_model

QWEN3 = {"num_experts": 128, "num_experts_per_tok": 8}

pytestmark = pytest.mark.usefixtures("no_gradients")


class Saved:
    """A model in shards, with its last layer's block of experts."""

    def __init__(self, folder: Path, model_type: str, **settings: Any) -> None:
        model = small_model(model_type, torch.bfloat16, **settings)
        model.save_pretrained(folder, max_shard_size="300KB")
        layer = model.model.layers[-1]
        self.block = layer.mlp if hasattr(layer, "mlp") else layer.block_sparse_moe
        self.folder = folder

    def rewrite(self, replace: Callable[[str, torch.Tensor], Any], **quantization: Any) -> None:
        """Store the dict that `replace` gives for each tensor, unless it gives None."""
        (self.folder / "model.safetensors.index.json").unlink()
        for shard in sorted(self.folder.glob("*.safetensors")):
            tensors: dict[str, torch.Tensor] = {}
            for name, tensor in load_file(shard).items():
                tensors |= replace(name, tensor) or {name: tensor.clone()}
            save_file(tensors, shard)
        config = self.folder / "config.json"
        config.write_text(
            json.dumps(json.loads(config.read_text()) | {"quantization_config": quantization})
        )

    def check(self, checker: Checker, graph: str = "", tolerance: float = EXACT_TOLERANCE) -> None:
        x = torch.randn(200, HIDDEN).bfloat16()
        graph = graph or tool("graph", self.folder, "--layer", "1")
        checker.check(graph, self.folder, x, f32_reference(self.block, x, tolerance))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_graph_of_a_config(family: str, tmp_path: Path, checker: Checker) -> None:
    Saved(tmp_path, family).check(checker)


def test_the_graph_of_a_config_in_block_fp8(tmp_path: Path, checker: Checker) -> None:
    saved = Saved(tmp_path, "deepseek_v3")

    def quantize(name: str, weight: torch.Tensor) -> Any:
        if "experts." not in name:
            return None
        # Powers of two leave the values as they are, unless a scale meets the wrong block.
        rows, columns = weight.shape
        scales = 2.0 ** torch.randint(-9, -6, (-(-rows // 16), -(-columns // 64)))
        spread = scales.repeat_interleave(16, 0).repeat_interleave(64, 1)[:rows, :columns]
        return {name: (weight / spread).to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}

    def exact_in_fp8(weight: torch.Tensor) -> torch.Tensor:
        return (weight.float() * 16).round().clamp(-8, 8) / 16

    for name, weight in saved.block.named_parameters():
        if "experts." in name:
            weight.copy_(exact_in_fp8(weight))
    saved.rewrite(
        lambda name, weight: quantize(name, exact_in_fp8(weight)),
        quant_method="fp8",
        weight_block_size=[16, 64],
    )
    saved.check(checker)


def test_the_graph_of_a_config_in_mxfp4(tmp_path: Path, checker: Checker) -> None:
    saved = Saved(tmp_path, "gpt_oss")

    def draw(name: str, weight: torch.Tensor) -> Any:
        if not name.endswith("_proj") or "layers.1." not in name:
            return None
        experts, columns, rows = weight.shape
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(122, 125, blocks.shape[:-1], dtype=torch.uint8)
        saved.block.get_parameter(name.split(".mlp.")[1]).copy_(
            convert_moe_packed_tensors(blocks, scales)
        )
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}

    saved.rewrite(draw, quant_method="mxfp4")
    saved.check(checker)


@pytest.mark.parametrize(
    ("example", "model_type", "settings"),
    [
        ("qwen3", "qwen3_moe", QWEN3),
        ("mixtral", "mixtral", {"num_experts_per_tok": 2}),
        ("gpt_oss", "gpt_oss", {"num_local_experts": 32, "num_experts_per_tok": 4}),
        (
            "deepseek_v3",
            "deepseek_v3",
            {"n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4},
        ),
    ],
)
def test_the_example(
    example: str, model_type: str, settings: Any, tmp_path: Path, checker: Checker
) -> None:
    graph = re.sub(r"layers\.\d", "layers.1", (EXAMPLES / f"{example}.tj").read_text())
    Saved(tmp_path, model_type, **settings).check(checker, graph)


def test_the_example_in_w8a8(tmp_path: Path, checker: Checker) -> None:
    saved = Saved(tmp_path, "qwen3_moe", num_hidden_layers=1, **QWEN3)

    def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = weight.float().abs().amax(dim=-1, keepdim=True) / 127
        return (weight / scale).round().to(torch.int8), scale

    def replace(name: str, weight: torch.Tensor) -> Any:
        return ".experts." in name and dict(
            zip([name, f"{name}_scale"], quantize(weight), strict=True)
        )

    saved.rewrite(replace)
    for weight in saved.block.float().experts.parameters():
        weight.copy_(torch.mul(*quantize(weight)))
    saved.check(checker, (EXAMPLES / "qwen3_w8a8.tj").read_text(), W8A8_TOLERANCE)
