"""Checks the decoding of every quantized type against gguf, ggml and ml_dtypes.

On each target, the tool casts a weight, gathers its rows and multiplies it by an identity matrix.
Each must give the very same numbers as those libraries do.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.ggml_types import Array, load_ggml_types
from samples import DEPTH, ROWS, Sample, write_gguf, write_safetensors

TARGETS = ("cpu", "eigen", "a2a3-sim", "a5-sim")
PLAIN_TYPES = {"f32", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "bool"}
# Every row, out of order, and some twice.
IDS = np.random.default_rng(2).permutation(ROWS + 9).astype(np.int32) % ROWS


def quantized_types(tool: Path, folder: Path) -> set[str]:
    """The tool lists its types when it meets an unknown one."""
    graph = folder / "unknown.tj"
    graph.write_text("input x: unknown[1]\n")
    message = subprocess.run([tool, "check", graph], capture_output=True, text=True).stderr
    listed = re.search(r"the types are ([\w, ]+)", message)
    if not listed:
        sys.exit(f"check-formats: the tool did not list its types: {message}")
    return set(listed[1].split(", ")) - PLAIN_TYPES


def graph_text(sample: Sample) -> str:
    w, s = f"w_{sample.type}", f"s_{sample.type}"
    lines = [f"input x: f32[{DEPTH}, {DEPTH}]", f"input ids: i32[{len(IDS)}]"]
    lines.append(f"weight {w}: {sample.type}[{ROWS}, {DEPTH}]")
    options = ""
    if scales := sample.scales:
        lines.append(f"weight {s}: {scales.type}{list(scales.values.shape)}")
        options = f", w_scale={s}, block={list(scales.block)}"
    lines.append(f"output by_cast = cast({w}, f32)")
    lines.append(f"output by_gather = gather({w}, ids)")
    lines.append(f"output by_linear = linear(x, {w}{options})")
    return "\n".join(lines)


def differences(op: str, actual: Array, expected: Array) -> list[str]:
    """Any NaN equals any other. Otherwise the bits must be the same."""
    differ = actual.view(np.uint32) != expected.view(np.uint32)
    differ &= ~(np.isnan(actual) & np.isnan(expected))
    if not differ.any():
        return []
    row, column = np.argwhere(differ)[0]
    first = f"[{row}, {column}] is {actual[row, column]!s}, not {expected[row, column]!s}"
    return [f"{op}: {np.count_nonzero(differ)} of {differ.size} values differ; {first}"]


def check(tool: Path, folder: Path, sample: Sample, target: str) -> list[str]:
    """Returns what is wrong."""
    graph = folder / f"{sample.type}-{target}.tj"
    graph.write_text(graph_text(sample))
    out = graph.with_suffix(".safetensors")
    command = [str(tool), "run", str(graph), f"--target={target}", f"--out={out}"]
    command += [f"--in={sample.file}", f"--in={folder}/inputs.safetensors"]
    command += ["--fallback=never", "--no-cache", "--threads=1"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        return [f"the tool ended with {run.returncode}: {run.stderr.strip()}"]
    outputs = load_file(out)

    scaled = sample.values * sample.scales.spread() if sample.scales else sample.values
    # The identity's zeros spread an infinity or a NaN over its row, and turn -0 into 0.
    scaled = np.where(np.isfinite(scaled).all(axis=1, keepdims=True), scaled + 0, np.nan)
    by_linear = np.where(np.isnan(scaled), np.nan, outputs["by_linear"].T + 0)
    return [
        *differences("cast", outputs["by_cast"], sample.values),
        *differences("gather", outputs["by_gather"], sample.values[IDS]),
        *differences("linear", by_linear, scaled),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev check-formats", description=__doc__)
    parser.add_argument("types", nargs="*", metavar="TYPE", help="default: all of the tool's")
    parser.add_argument("--tool", type=Path, required=True, help="the tilejit program")
    parser.add_argument("--ggml", type=Path, required=True, help="where ggml is installed")
    arguments = parser.parse_args()
    random = np.random.default_rng(1)
    np.seterr(all="ignore")  # Random bytes overflow.

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(name)
        types = set(arguments.types) or quantized_types(arguments.tool, folder)
        save_file({"x": np.eye(DEPTH, dtype=np.float32), "ids": IDS}, folder / "inputs.safetensors")
        gguf_types = {k: v for k, v in load_ggml_types(arguments.ggml).items() if k in types}
        samples = write_gguf(folder, gguf_types, random) + write_safetensors(folder, random)
        uncovered = types - {s.type for s in samples} - {s.scales.type for s in samples if s.scales}
        for type in sorted(uncovered):
            print(f"{type:8} FAILED: no library here decodes it; add it to samples.py")

        samples = [s for s in samples if s.type in types or (s.scales and s.scales.type in types)]
        runs = list(itertools.product(samples, TARGETS))
        failed = bool(uncovered)
        results = pool.map(lambda run: check(arguments.tool, folder, *run), runs)
        for (sample, target), faults in zip(runs, results, strict=True):
            for line in [f"FAILED: {fault}" for fault in faults] or [f"as {sample.source}"]:
                print(f"{sample.type:8} {target:9}{line}", flush=True)
            failed |= bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
