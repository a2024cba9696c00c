"""Runs the programs that ./dev llama builds."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from benchmarks.host import ROOT

LLAMA = ROOT / "build/llama"
PLUG_IN = LLAMA / "bin/libggml-tilejit.so"
THREADS = len(os.sched_getaffinity(0))

STOCK: Mapping[str, str] = {}
OURS: Mapping[str, str] = {"GGML_BACKEND_PATH": str(PLUG_IN), "TILEJIT_GGML_VERBOSE": "1"}


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    return inherited | dict(settings)


def command(program: str | Path, *arguments: object) -> list[str]:
    return [str(LLAMA / "bin" / program), *map(str, arguments)]


def check_log(log: str, settings: Mapping[str, str]) -> None:
    """A plug-in that was never loaded, or that gave way, would pass every comparison."""
    if ("tilejit: ran " in log) != ("GGML_BACKEND_PATH" in settings):
        raise RuntimeError(f"the plug-in must run when it is named, and only then:\n{log[-3000:]}")
    for line in log.splitlines():
        if "falling back" in line or "halving it" in line or "set to disabled" in line:
            raise RuntimeError(line)


def run(
    settings: Mapping[str, str], program: str | Path, *arguments: object
) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        command(program, *arguments),
        env=environment(settings),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(f"{result.args} gave {result.returncode}:\n{result.stderr[-3000:]}")
    check_log(result.stderr, settings)
    return result
