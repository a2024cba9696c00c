"""W8A8 mixture-of-experts layers against their modelled roofline."""

import itertools
import random
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.ascend.tool import CHIPS, EXAMPLES, HERE, Tool, print_table, write_tensors

TOKENS = (8, 128, 2048)
GOAL = 0.8


@dataclass(frozen=True)
class Layer:
    name: str
    file: Path
    experts: int
    hidden: int
    inner: int


LAYERS = (
    Layer("Qwen3-30B-A3B", EXAMPLES / "qwen3_w8a8.tj", experts=128, hidden=2048, inner=768),
    Layer("DeepSeek-V3", HERE / "deepseek_v3_w8a8.tj", experts=256, hidden=7168, inner=2048),
)


def _write_skewed_router(layer: Layer, path: Path) -> None:
    """Random signs, and a size for each expert: the larger ones win more often."""
    draw = random.Random(1)
    data = bytearray()
    for _ in range(layer.experts):
        size = draw.lognormvariate(0, 0.3) / layer.hidden**0.5
        both = struct.pack("<f", size)[2:], struct.pack("<f", -size)[2:]
        data += b"".join(draw.choices(both, k=layer.hidden))
    write_tensors(path, {"router": ("BF16", [layer.experts, layer.hidden], bytes(data))})


def _tabulate(tool: Tool, router: Path | None) -> list[str]:
    misses = []
    rows = [
        ["Layer", "Chip", "Tokens", "Experts used", "Most rows", "Roofline", "Modelled", "Share"]
    ]
    for layer in LAYERS:
        options = ["--pack"]
        if router:
            _write_skewed_router(layer, router)
            options.append(f"--in={router}")
        for chip, tokens in itertools.product(CHIPS, TOKENS):
            sizes = {"tokens": tokens, "hidden": layer.hidden, "inner": layer.inner}
            call = tool.model(layer.file, sizes, f"--target={chip}", *options)
            share = call["roofline_ms"] / call["ms"]
            counts = [str(count) for count in (tokens, call["experts_used"], call["most_rows"])]
            times = [f"{call[key] * 1e3:.0f}" for key in ("roofline_ms", "ms")]
            rows.append([layer.name, chip, *counts, *times, f"{share:.1%}"])
            if share < GOAL:
                misses.append(f"{layer.name} reaches {share:.1%} on {chip} at {tokens} tokens")
    print_table(f"W8A8 layers with a {'skewed' if router else 'random'} router, in us", rows)
    return misses


def run(tool: Tool) -> list[str]:
    return _tabulate(tool, router=None)


def run_skewed(tool: Tool) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        return [f"skewed, {miss}" for miss in _tabulate(tool, Path(folder, "router.safetensors"))]
