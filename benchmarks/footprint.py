"""What a process pays for a layer besides the arithmetic: start-up, memory and calling."""

import contextlib
import csv
import functools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import native
from benchmarks.attention import AttentionBatch
from benchmarks.cases import ATTENTION_CASES, QWEN3
from benchmarks.entrants import OURS
from benchmarks.host import HELD_TO_AVX2, LIBRARY, ROOT, tool_beside
from benchmarks.layers import Layer

QWEN3_BYTES = 2 * QWEN3.experts * QWEN3.hidden * (3 * QWEN3.inner + 1)
# Two builds take so many turns at starting up, and the best of each counts.
STARTUP_ROUNDS = 5
WORKSPACE_PROMPTS = (8192, 32768)


def _run_tool(*arguments: str, library: Path = LIBRARY) -> tuple[bytes, float, int]:
    """Its output, its seconds of CPU time and its peak memory in bytes."""
    # Huge pages would round the memory up.
    environment = {k: v for k, v in os.environ.items() if k not in ("GLIBC_TUNABLES", "LD_PRELOAD")}
    # A child's peak starts at its parent's, so its parent must be a small process.
    with tempfile.NamedTemporaryFile("r") as usage:
        timer = ["time", "--format=%U %S %M", f"--output={usage.name}"]
        command = [*timer, str(tool_beside(library)), *arguments]
        output = subprocess.check_output(command, env=environment)
        user, system, kibibytes = usage.read().split()
    return output, float(user) + float(system), int(kibibytes) * 1024


def _run_layer(tokens: int, *options: str, library: Path = LIBRARY) -> tuple[dict[str, float], int]:
    """The tool's report on the whole layer, router included, and its peak memory in bytes."""
    dims = {"tokens": tokens, "hidden": QWEN3.hidden, "inner": QWEN3.inner}
    command = ["run", f"{ROOT}/examples/qwen3.tj", "--random=1"]
    command += [f"--dim={name}={size}" for name, size in dims.items()]
    command += ["--threads=1", "--fallback=never", "--report=-", *options]
    command += ["--cpu-isa=avx2"] * HELD_TO_AVX2
    report, _, peak = _run_tool(*command, library=library)
    return json.loads(report), peak


def _stacked_layers(count: int) -> str:
    """The qwen3 example, so many times over, each with weights of its own."""
    text = (ROOT / "examples/qwen3.tj").read_text()
    layer = re.sub(r"^(dynamic|input|output) .*", "", text, flags=re.MULTILINE)
    copies = (re.sub(r"\b(router|gate|up|down)\b", rf"\g<1>{i}", layer) for i in range(count))
    head = "dynamic tokens\ninput x: bf16[tokens, hidden]\n"
    return head + "x = x + y\n".join(copies) + "output y\n"


def measure_growth() -> dict[str, list[float]]:
    """For each target, the seconds and peak megabytes of compiling 1, 10 and 100 layers."""
    found: dict[str, list[float]] = {}
    sizes = [f"--dim=hidden={QWEN3.hidden}", f"--dim=inner={QWEN3.inner}"]
    with tempfile.TemporaryDirectory() as folder:
        for target, stage in (("cpu", "asm"), ("a2a3", "pto")):
            for count in (1, 10, 100):
                graph = Path(folder, "layers.tj")
                graph.write_text(_stacked_layers(count))
                options = [f"--target={target}", f"--emit={stage}", *sizes]
                _, seconds, peak = _run_tool("compile", str(graph), *options)
                found[f"{count} for {target}"] = [seconds, peak / 1e6]
    return found


def measure_memory() -> dict[str, float]:
    return {"weight_bytes": QWEN3_BYTES, "peak_bytes": _run_layer(512, "--no-cache")[1]}


def measure_calls() -> dict[str, list[float]]:
    """For each tiny op, the nanoseconds of our warm call and of oneDNN's."""
    lines = subprocess.check_output([native.build_call_cost()], text=True).splitlines()
    return {name: [float(ours), float(theirs)] for name, ours, theirs in csv.reader(lines)}


def _our_startup(library: Path) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        for state in ("cold", "warm"):
            report, _ = _run_layer(1, f"--cache-dir={folder}/tilejit", library=library)
            if (report["compiles"] > 0) != (state == "cold"):
                raise RuntimeError(f"tilejit compiled {report['compiles']} times when {state}")
            yield state, report["compile_ms"] + report["load_ms"]


def _torch_startup() -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR.
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch", "TMPDIR": folder}
        command = [sys.executable, "-m", "benchmarks.pytorch"]
        for state in ("cold", "warm"):
            seconds = subprocess.check_output(command, env=os.environ | caches, cwd=ROOT)
            yield state, float(seconds) * 1e3


def measure_startup(with_torch: bool, baseline: Path | None) -> dict[str, float]:
    """Each figure is from a new process, whose cache is empty (cold) or filled by the last one."""
    runs = [("tilejit", functools.partial(_our_startup, LIBRARY))]
    if baseline:
        runs = [*runs, ("baseline", functools.partial(_our_startup, baseline))] * STARTUP_ROUNDS
    if with_torch:
        runs.append(("torch", functools.partial(_torch_startup)))
    found: dict[str, float] = {}
    for name, run in runs:
        for state, ms in run():
            key = f"{name}_{state}_ms"
            found[key] = min(ms, found.get(key, math.inf))
    return found


def measure_attention_workspace() -> dict[str, int]:
    """The most bytes that any type of cache needs, by the length of the prompt. Nothing is run."""
    case = ATTENTION_CASES[0]
    most = dict.fromkeys(WORKSPACE_PROMPTS, 0)
    for format in case.formats:
        layer = Layer(case, format)
        with contextlib.closing(OURS.make(layer)) as ours:
            for tokens in most:
                most[tokens] = max(most[tokens], ours.prepare(AttentionBatch(layer, tokens), 1))
    return {str(tokens): size for tokens, size in most.items()}
