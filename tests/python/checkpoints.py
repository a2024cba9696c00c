"""Runs a layer of a checkpoint in the tool, and compares it with transformers' own module.

A token's error is the L2 norm of the difference over that of the reference. Each comparison is also
made with one expert too few, and must then fail.
"""

import copy
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

import tilejit

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TOOL = Path(tilejit.__file__).parent / "bin/tilejit"

BF16_ROUNDING = 2**-8  # The largest relative error of one rounding.
# The tool computes in f32 and rounds twice: the down matmul's operand, and the output.
EXACT_TOLERANCE = 2 * BF16_ROUNDING
# An int8 code is off by up to 1/254 of its row's peak, which is about 4 times a typical value.
# That happens to x on its way into gate and into up, and to their product.
W8A8_TOLERANCE = 3 * 4 / 254


@dataclass
class Reference:
    name: str
    y: torch.Tensor
    tolerance: torch.Tensor  # For each token.
    near_tie: torch.Tensor  # For each token: whether rounding may decide its experts.


def route(block: torch.nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logits of the block's router, and each token's experts in ascending order."""
    logits, _, ids = (block.router if hasattr(block, "router") else block.gate)(x)
    return logits, ids.sort(dim=-1).values


def f32_reference(
    block: torch.nn.Module, x: torch.Tensor, tolerance: float, *others: torch.Tensor
) -> Reference:
    """Run transformers' module in f32. A near-tie is a choice that noise of f32's size changes."""
    block, x = copy.deepcopy(block).float(), x.float()
    choices: list[torch.Tensor] = []

    def record(_router: Any, _inputs: Any, out: Any) -> None:
        # Llama 4's router gives no ids, but a score that is 0 for the other experts.
        choices.append(out[2].sort(dim=-1).values if len(out) == 3 else out[0] > 0)

    routers = (it for name, it in block.named_modules() if re.search(r"\b(gate|router)$", name))
    next(routers).register_forward_hook(record)
    result = block(x[None], *others)
    for _ in range(8):
        block((x * (1 + 2**-18 * torch.randn_like(x)))[None], *others)
    near_tie = (torch.stack(choices) != choices[0]).any(dim=-1).any(dim=0)
    y = result[0] if isinstance(result, tuple) else result
    tolerances = torch.full((len(x),), tolerance)
    return Reference("the module in f32", y.reshape(x.shape), tolerances, near_tie)


def compare(y: torch.Tensor, reference: Reference) -> tuple[bool, float]:
    """Return whether every token but the near-ties is within its tolerance, and the worst error."""
    expected = reference.y.double()
    errors = (y.double() - expected).norm(dim=-1) / expected.norm(dim=-1)
    counted = ~reference.near_tie
    within = (errors <= reference.tolerance)[counted].all()  # NaN is never within.
    return bool(within and counted.float().mean() > 0.8), float(errors[counted].max())


def tool(*arguments: str | Path) -> str:
    return subprocess.check_output([TOOL, *arguments], text=True)


@dataclass
class Checker:
    work: Path
    target: str

    def check(self, graph: str, checkpoint: Path, x: torch.Tensor, *references: Reference) -> None:
        y = self._run(graph, checkpoint, x)
        faulty_y = self._run(
            re.sub(r"\bk=(\d+)", lambda k: f"k={int(k[1]) - 1}", graph), checkpoint, x
        )
        for reference in references:
            matches, worst = compare(y, reference)
            print(
                f"\nagainst {reference.name}: {len(y)} tokens, {int(reference.near_tie.sum())} "
                f"near-ties, worst error {worst:.4f} of {float(reference.tolerance.max()):.4f}"
            )
            assert matches
            assert not compare(faulty_y, reference)[0], "the comparison missed the fault"

    def _run(self, graph: str, checkpoint: Path, x: torch.Tensor) -> torch.Tensor:
        text, given, got = (self.work / name for name in ("g.tj", "x.safetensors", "y.safetensors"))
        text.write_text(graph)
        save_file({"x": x}, given)
        files: list[str | Path] = ["--in", checkpoint, "--in", given, "--out", got, "--report", "-"]
        report = tool("run", text, *files, "--target", self.target, "--fallback", "never")
        assert json.loads(report)["target"] == self.target
        return load_file(got)["y"].clone()
