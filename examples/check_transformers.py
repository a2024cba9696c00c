#!/usr/bin/env python3
"""Check the example layers against transformers.

Granite runs straight on its downloaded checkpoint, with activations captured from the model on
real text. The other families run on small random models, saved by transformers in shards.

The tool's output is compared token by token, by the L2 norm of the difference over that of the
reference. Each comparison is also made with one expert too few, and must then fail.
"""

import argparse
import copy
import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

EXAMPLES = Path(__file__).resolve().parent
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
GRANITE_LAYERS = (0, 12, 23)
TEXT = (
    "The ferry left at six, before the bakery had opened, so we ate yesterday's bread on deck. "
    "My aunt, who repairs clocks, spent the crossing explaining why a pendulum of 99.4 cm beats "
    "once a second, and why it runs slow in a warm room. Am Hafen wartete schon der Bus. "
    "That evening I checked her figure:\n\n"
    "def period(length):\n    return 2 * math.pi * math.sqrt(length / 9.81)\n\n"
    "It printed 2.00003, which is two beats. She asked what else I had expected, and whether the "
    "machine could also tell her where she had left her glasses."
)

BF16_ROUNDING = 2**-8  # The largest relative error of one rounding.
# The tool computes in f32 and rounds twice: the down product's operand, and the output.
EXACT_TOLERANCE = 2 * BF16_ROUNDING
# An int8 code is off by up to 1/254 of its row's peak, which is about 4 times a typical value.
# That happens to x on its way into gate and into up, and to their product.
W8A8_TOLERANCE = 3 * 4 / 254

HIDDEN, INNER, TOKENS = 96, 80, 200
SMALL_MODEL = {
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 16,
}
QWEN3 = {
    "moe_intermediate_size": INNER,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
# For each example, the model's type and how its configuration differs from the defaults. The
# layer under test is the model's last.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen3": ("qwen3_moe", QWEN3),
    "qwen3_w8a8": ("qwen3_moe", QWEN3),
    "mixtral": ("mixtral", {}),
    "deepseek_v3": ("deepseek_v3", {"moe_intermediate_size": INNER, "num_hidden_layers": 4}),
    "gpt_oss": ("gpt_oss", {"num_local_experts": 32}),
}


@dataclass
class Reference:
    name: str
    y: torch.Tensor
    tolerance: torch.Tensor  # For each token.
    near_tie: torch.Tensor  # For each token: whether rounding may decide its experts.


@dataclass
class Case:
    name: str
    graph: str
    checkpoint: Path
    x: torch.Tensor
    references: list[Reference]


def route(block: torch.nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logits of the block's router, and each token's experts in ascending order."""
    logits, _, ids = (block.router if hasattr(block, "router") else block.gate)(x)
    return logits, ids.sort(dim=-1).values


def f32_reference(block: torch.nn.Module, x: torch.Tensor, tolerance: float) -> Reference:
    """Run transformers' module in f32. A near-tie is a choice that noise of f32's size changes."""
    block, x = copy.deepcopy(block).float(), x.float()
    ids = route(block, x)[1]
    near_tie = torch.zeros(len(x), dtype=torch.bool)
    for _ in range(8):
        noisy = x * (1 + 2**-18 * torch.randn_like(x))
        near_tie |= (route(block, noisy)[1] != ids).any(dim=-1)
    result = block(x[None])
    y = result[0] if isinstance(result, tuple) else result
    return Reference("the module in f32", y[0], torch.full((len(x),), tolerance), near_tie)


def captured_reference(block: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> Reference:
    """Take the bf16 model's own output, which is rounded far more often than the tool's.

    The model rounds its logits before it ranks them. Where that changes a token's experts, the
    token is a near-tie here, and the f32 reference alone checks it.
    """
    logits, ids = route(block, x)
    near_tie = (ids != route(copy.deepcopy(block).float(), x.float())[1]).any(dim=-1)
    # Independent errors add in squares: 2 roundings of ours, 7 of the model's on the way through
    # an expert, and 1 for each expert added. A logit's absolute error is its weight's relative one.
    roundings = math.sqrt(2 + 7 + ids.shape[-1]) + logits.abs().amax(dim=-1)
    return Reference("the model's output", y, roundings * BF16_ROUNDING, near_tie)


def granite_cases() -> Iterator[Case]:
    folder = Path(snapshot_download(GRANITE, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    model = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.bfloat16, experts_implementation="eager"
    )
    blocks = {layer: model.layers[layer].block_sparse_moe for layer in GRANITE_LAYERS}
    captured = {}

    def capture(block: torch.nn.Module, inputs: tuple[torch.Tensor], y: torch.Tensor) -> None:
        captured[block] = inputs[0][0].clone(), y[0].clone()

    hooks = [block.register_forward_hook(capture) for block in blocks.values()]
    model(**transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt"))
    for hook in hooks:
        hook.remove()
    for layer, block in blocks.items():
        x, y = captured[block]
        graph = (EXAMPLES / "granite.tj").read_text().replace("layers.0.", f"layers.{layer}.")
        references = [captured_reference(block, x, y), f32_reference(block, x, EXACT_TOLERANCE)]
        yield Case(f"granite layer {layer}", graph, folder, x, references)


def random_model(model_type: str, settings: dict[str, Any]) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.for_model(model_type, **(SMALL_MODEL | settings))
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16, experts_implementation="eager"
    )
    for parameter in model.parameters():  # DeepSeek's router is made in f32, but published in bf16.
        parameter.data = parameter.data.bfloat16()
    # Large enough that biases steer the routing, and that gpt-oss reaches its clamps.
    gain = 3 if model_type == "gpt_oss" else 1
    for name, tensor in model.model.layers[-1].mlp.state_dict().items():
        tensor.normal_(std=0.1 if "bias" in name else gain / math.sqrt(HIDDEN))
    return model.eval()


def quantize_experts(folder: Path, block: torch.nn.Module) -> None:
    """Rewrite a saved Qwen3 model's experts as int8, and give `block` the same values in f32."""

    def quantize(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = weight.float().abs().amax(dim=-1, keepdim=True) / 127
        return (weight / scale).round().to(torch.int8), scale

    (folder / "model.safetensors.index.json").unlink()
    for shard in sorted(folder.glob("*.safetensors")):
        tensors = {name: tensor.clone() for name, tensor in load_file(shard).items()}
        for name in [name for name in tensors if ".experts." in name]:
            tensors[name], tensors[f"{name}_scale"] = quantize(tensors[name])
        save_file(tensors, shard)
    for weight in block.float().experts.parameters():
        weight.copy_(torch.mul(*quantize(weight)))


def random_cases(work: Path) -> Iterator[Case]:
    for example, (model_type, settings) in FAMILIES.items():
        model = random_model(model_type, settings)
        block, folder = model.model.layers[-1].mlp, work / example
        model.save_pretrained(folder, max_shard_size="300KB")
        tolerance = EXACT_TOLERANCE
        if example.endswith("w8a8"):
            quantize_experts(folder, block)
            tolerance = W8A8_TOLERANCE
        x = torch.randn(TOKENS, HIDDEN).bfloat16()
        graph = (EXAMPLES / f"{example}.tj").read_text()
        yield Case(example, graph, folder, x, [f32_reference(block, x, tolerance)])


def run_tool(options: argparse.Namespace, case: Case, graph: str, work: Path) -> torch.Tensor:
    (work / "layer.tj").write_text(graph)
    save_file({"x": case.x}, work / "x.safetensors")
    command = [options.tool, "run", work / "layer.tj", "--in", case.checkpoint]
    command += ["--in", work / "x.safetensors", "--out", work / "y.safetensors"]
    command += ["--target", options.target, "--fallback", "never", "--no-cache", "--report", "-"]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode != 0 or json.loads(result.stdout)["target"] != options.target:
        sys.exit(f"{case.name}: the tool did not run it on {options.target}")
    return load_file(work / "y.safetensors")["y"].clone()


def compare(y: torch.Tensor, reference: Reference) -> tuple[bool, float]:
    """Return whether every token but the near-ties is within its tolerance, and the worst error."""
    expected = reference.y.double()
    errors = (y.double() - expected).norm(dim=-1) / expected.norm(dim=-1)
    counted = ~reference.near_tie
    within = (errors <= reference.tolerance)[counted].all()  # NaN is never within.
    return bool(within and counted.float().mean() > 0.8), float(errors[counted].max())


def check(options: argparse.Namespace, case: Case, work: Path) -> bool:
    y = run_tool(options, case, case.graph, work)
    faulty_graph = re.sub(r"\bk=(\d+)", lambda k: f"k={int(k[1]) - 1}", case.graph)
    faulty_y = run_tool(options, case, faulty_graph, work)
    verdicts = []
    for reference in case.references:
        matches, worst = compare(y, reference)
        fault_matches, fault_worst = compare(faulty_y, reference)
        verdicts.append(
            "MISMATCH" if not matches else "MISSED THE FAULT" if fault_matches else "ok"
        )
        print(
            f"{case.name:<18}{reference.name:<20}{len(y):>6}{int(reference.near_tie.sum()):>11}"
            f"{worst:>13.4f}{float(reference.tolerance.max()):>11.4f}{fault_worst:>12.4f}"
            f"  {verdicts[-1]}",
            flush=True,
        )
    return set(verdicts) == {"ok"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", required=True, help="the tilejit program")
    parser.add_argument("--target", default="cpu", help="where to run (default: cpu)")
    parser.add_argument("--no-download", action="store_true", help="leave out granite (2.7 GB)")
    options = parser.parse_args()

    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{'layer':<18}{'against':<20}tokens  near-ties  worst error  tolerance  with fault")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        work = Path(folder)
        passed = [check(options, case, work) for case in random_cases(work)]
        if not options.no_download:
            passed += [check(options, case, work) for case in granite_cases()]
    print(f"{sum(passed)} of {len(passed)} layers match transformers {transformers.__version__}.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
