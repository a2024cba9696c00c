"""The programs that race on whole models, and the modes that each may take."""

import json
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.host import IK_LLAMA
from benchmarks.llama.programs import LLAMA, OURS, STOCK, run

GENERATED_TOKENS = 64


class Test(NamedTuple):
    tokens: int  # Of the prompt.
    generates: bool = False  # Whether what follows the prompt is timed, in place of the prompt.

    def __str__(self) -> str:
        if self.generates:
            return f"Generation after {self.tokens:,}" if self.tokens else "Generation"
        return f"Prompt of {self.tokens:,}"


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    modes: tuple[str, ...]  # Flags of llama-bench.
    settings: Mapping[str, str]
    program: Path = LLAMA / "bin/llama-bench"

    def _flags(self, tests: list[Test]) -> list[str]:
        """Tests that generate after a prompt must come alone."""
        prompts = ",".join(str(test.tokens) for test in tests if not test.generates) or "0"
        depth = next((test.tokens for test in tests if test.generates), None)
        if depth and self is IK:
            return f"-p 0 -n 0 -gp {depth},{GENERATED_TOKENS}".split()
        flags = f"-p {prompts} -n {0 if depth is None else GENERATED_TOKENS}"
        return (f"{flags} -d {depth}" if depth else flags).split()

    def time(
        self, model: Path, mode: str, tests: list[Test], threads: int, repeats: int
    ) -> dict[Test, float]:
        """Tokens a second, as the median of the repeats."""
        flags = ["-m", model, "-t", threads, "-r", repeats, "-o", "json", *mode.split()]
        speeds = {}
        for row in json.loads(run(self.settings, self.program, *flags, *self._flags(tests)).stdout):
            test = Test(row["n_prompt"] + row.get("n_depth", 0), generates=row["n_gen"] > 0)
            speeds[test] = statistics.median(row["samples_ts"])
        return speeds


IK = Entrant(
    "ik_llama.cpp",
    tuple(f"-rtr {repack} -muge {merge}" for repack in (0, 1) for merge in (0, 1)),
    STOCK,
    IK_LLAMA / "build/bin/llama-bench",
)
# Stock comes first, and we come last.
ENTRANTS = (
    Entrant("Stock", ("--repack 1", "--repack 0"), STOCK),
    *([IK] if IK.program.is_file() else []),
    Entrant("tilejit", ("--repack 1", "--repack 0"), OURS),
)
