"""Quantized weights, which the cube reads only as MX, against bf16."""

import tempfile
from pathlib import Path

from benchmarks.ascend.tool import CHIPS, Tool, print_table

ROWS = 128
SIDE = 4096
E8M0 = f"e8m0[n, {SIDE // 32}]"
# The weight's type, that of its scales, and the matmul's other arguments.
CASES = {
    "bf16": ("bf16", None, ""),
    "i4, in groups of 128": ("i4", f"bf16[n, {SIDE // 128}]", ", block=[1, 128]"),
    "e4m3": ("e4m3", E8M0, ", block=[1, 32]"),
    "e4m3, mx=true": ("e4m3", E8M0, ", block=[1, 32], mx=true"),
    "e2m1": ("e2m1", E8M0, ", block=[1, 32]"),
    "e2m1, mx=true": ("e2m1", E8M0, ", block=[1, 32], mx=true"),
}


def _graph(weight: str, scales: str | None, options: str) -> str:
    text = f"input x: bf16[{ROWS}, n]\nweight w: {weight}[n, n]\n"
    if scales is None:
        return text + "output y = linear(x, w)\n"
    return text + f"weight s: {scales}\noutput y = linear(x, w, w_scale=s{options})\n"


def run(tool: Tool) -> list[str]:
    rows = [["Weight", *CHIPS]]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "quantized.tj")
        for name, case in CASES.items():
            file.write_text(_graph(*case))
            calls = [tool.model(file, {"n": SIDE}, f"--target={chip}") for chip in CHIPS]
            rows.append([name, *(f"{call['ms'] * 1e3:.0f}" for call in calls)])
    print_table(f"{ROWS} rows of bf16 times a weight of {SIDE} x {SIDE}, in us", rows)
    return []
