"""Has PTOAS, the vendor's assembler, judge the kernels of the examples and the conformance suite.

It must turn each into C++ with --check-sync-ids. Its two deeper checks reject correct kernels too,
as docs/ascend-ptoas.md explains, so their findings are only counted.
"""

import argparse
import collections
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from ptoas import _cli, _loader

ROOT = Path(__file__).resolve().parents[4]
ARCHITECTURES = {"a2a3": "a3", "a5": "a5"}
# A real model's sizes, for decoding and for a prompt; then sizes that fill no tile.
REAL = {"hidden": 2048, "inner": 768, "heads": 32, "keys": 4096, "vocabulary": 151936}
REAL |= {"width": 4096, "ranks": 8, "local": 16, "part": 768}
ODD = REAL | {"hidden": 200, "inner": 136, "heads": 4, "keys": 33, "vocabulary": 1031}
ODD |= {"width": 1031, "ranks": 3, "local": 43, "part": 136}
SIZES = [
    sizes | {"tokens": rows, "rows": rows} for sizes, rows in ((REAL, 8), (REAL, 2048), (ODD, 17))
]
# Each deeper check, and what to count in a line of its findings.
DEEPER_CHECKS = {
    "--check-sync-interference": re.compile(r"!! .*kind=(\S+)"),
    "--check-sync-self-coverage": re.compile(r"!! kind=uncovered-dependency (\S+)"),
}


@dataclass
class Verdict:
    kernel: Path
    error: str = ""
    findings: dict[str, set[str]] = field(default_factory=dict)  # By the check that failed.


def emit_examples(tool: Path, folder: Path) -> None:
    for graph, chip, sizes in itertools.product(
        sorted(ROOT.glob("examples/**/*.tj")), ARCHITECTURES, SIZES
    ):
        shapes = re.findall(r"^(?:input|weight) .*?\[(.*?)\]", graph.read_text(), re.MULTILINE)
        names = sorted(set(re.findall(r"[a-z]\w*", " ".join(shapes))))
        out = folder / chip / f"{graph.parent.name}_{graph.stem}_{sizes['tokens']}"
        options = [f"--target={chip}", "--emit=pto-ir", f"--out={out}"]
        options += [f"--dim={name}={sizes[name]}" for name in names]
        subprocess.run([tool, "compile", graph, *options], check=True, stdout=subprocess.DEVNULL)


def emit_conformance(suite: Path, folder: Path) -> None:
    only = ":".join(f"*{chip}*" for chip in ARCHITECTURES)
    environment = os.environ | {"TILEJIT_KEEP_PTO_IR": str(folder)}
    command = [str(suite), f"--gtest_filter={only}", "--gtest_brief=1"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(f"{run.stdout}{run.stderr}check-ptoas: the conformance suite failed")


def assemble(kernel: Path, chip: str, *checks: str) -> str:
    """Returns PTOAS's messages if it fails. A fork saves loading it again for each kernel."""
    arguments = ["--pto-level=level3", f"--pto-arch={ARCHITECTURES[chip]}", *checks]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        if (child := os.fork()) == 0:
            status = 1
            try:
                os.dup2(log.fileno(), sys.stderr.fileno())
                status = _cli.launch([*arguments, str(kernel), "-o", os.devnull])
            finally:
                os._exit(status)
        failure = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return f"{log.read()}exit status {failure}" if failure else ""


def judge(kernel: Path, chip: str, deeper: bool) -> Verdict:
    verdict = Verdict(kernel, assemble(kernel, chip, "--check-sync-ids"))
    if verdict.error or not deeper:
        return verdict
    for check, finding in DEEPER_CHECKS.items():
        # The C++ has been made once, and takes most of the time.
        if messages := assemble(kernel, chip, check, "--emit-pto-ir"):
            verdict.findings[check] = set(finding.findall(messages)) or {"no reason given"}
    return verdict


def report(title: str, verdicts: list[Verdict], deeper: bool) -> int:
    """Returns how many kernels PTOAS refused."""
    refused = [verdict for verdict in verdicts if verdict.error]
    for verdict in refused:
        lines = [line for line in verdict.error.splitlines() if not line.endswith(" OK")]
        print(verdict.kernel, *lines[:5], sep="\n  ")
    print(f"{title}: PTOAS accepts {len(verdicts) - len(refused)} of {len(verdicts)} kernels")
    for check in DEEPER_CHECKS if deeper else ():
        rejected = [verdict for verdict in verdicts if check in verdict.findings]
        print(f"  {check} rejects {len(rejected)}")
        kernels = collections.defaultdict(list)
        for verdict in sorted(rejected, key=lambda verdict: verdict.kernel.stat().st_size):
            for kind in verdict.findings[check]:
                kernels[kind].append(verdict.kernel)
        for kind, (smallest, *others) in sorted(kernels.items()):
            print(f"    {1 + len(others):5} for {kind}, as {os.path.relpath(smallest)}")
    return len(refused)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev check-ptoas", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--only", choices=("examples", "conformance"))
    parser.add_argument("--quick", action="store_true", help="leave out the deeper checks")
    arguments = parser.parse_args()
    _loader.ensure_core()
    parts = {
        "examples": (emit_examples, "bin/tilejit"),
        "conformance": (emit_conformance, "bin/conformance_test"),
    }
    total = refused = 0
    for part in [arguments.only] if arguments.only else parts:
        folder = arguments.build.resolve() / "ptoas" / part
        shutil.rmtree(folder, ignore_errors=True)
        emit, program = parts[part]
        emit(arguments.build / program, folder)
        for chip in ARCHITECTURES:
            kernels = sorted((folder / chip).rglob("*.pto"))
            if not kernels:
                sys.exit(f"check-ptoas: there is no kernel in {folder / chip}")
            repeated = itertools.repeat(chip), itertools.repeat(not arguments.quick)
            with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                verdicts = list(pool.map(judge, kernels, *repeated))
            total += len(verdicts)
            refused += report(f"{part}, {chip}", verdicts, not arguments.quick)
    print(f"{total - refused} passed, {refused} failed")
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
