"""What a process pays for a MoE layer besides the arithmetic: start-up, memory and calling."""

import csv
import json
import os
import subprocess
import sys
import tempfile

from benchmarks import native
from benchmarks.cases import QWEN3
from benchmarks.host import HELD_TO_AVX2, ROOT, TOOL

QWEN3_BYTES = 2 * QWEN3.experts * QWEN3.hidden * (3 * QWEN3.inner + 1)


def _run_layer(tokens: int, *options: str) -> tuple[dict[str, float], int]:
    """The tool's report on the whole layer, router included, and its peak memory in bytes."""
    dims = {"tokens": tokens, "hidden": QWEN3.hidden, "inner": QWEN3.inner}
    command = [str(TOOL), "run", f"{ROOT}/examples/qwen3.tj", "--random=1"]
    command += [f"--dim={name}={size}" for name, size in dims.items()]
    command += ["--threads=1", "--fallback=never", "--report=-", *options]
    command += ["--cpu-isa=avx2"] * HELD_TO_AVX2
    # Huge pages would round the memory up.
    environment = {k: v for k, v in os.environ.items() if k not in ("GLIBC_TUNABLES", "LD_PRELOAD")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        report = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(status, command)
    return json.loads(report), usage.ru_maxrss * 1024


def measure_memory() -> dict[str, float]:
    return {"weight_bytes": QWEN3_BYTES, "peak_bytes": _run_layer(512, "--no-cache")[1]}


def measure_calls() -> dict[str, list[float]]:
    """For each tiny op, the nanoseconds of our warm call and of oneDNN's."""
    lines = subprocess.check_output([native.build_call_cost()], text=True).splitlines()
    return {name: [float(ours), float(theirs)] for name, ours, theirs in csv.reader(lines)}


def measure_startup(with_torch: bool) -> dict[str, float]:
    """Each figure is from a new process, whose cache is empty (cold) or filled by the last one."""
    found: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        for state in ("cold", "warm"):
            report, _ = _run_layer(1, f"--cache-dir={folder}/tilejit")
            if (report["compiles"] > 0) != (state == "cold"):
                raise RuntimeError(f"tilejit compiled {report['compiles']} times when {state}")
            found[f"tilejit_{state}_ms"] = report["compile_ms"] + report["load_ms"]
            if with_torch:
                # Inductor keeps its precompiled headers under TMPDIR.
                caches = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch", "TMPDIR": folder}
                command = [sys.executable, "-m", "benchmarks.pytorch"]
                seconds = subprocess.check_output(command, env=os.environ | caches, cwd=ROOT)
                found[f"torch_{state}_ms"] = float(seconds) * 1e3
    return found
