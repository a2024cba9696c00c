"""Races every op against NumPy, PyTorch and the fallback on one thread, and lists the worst first.

Each cell draws its type and sizes from the seed, whichever other cells run.
"""

import argparse
import random
import re
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import torch

import tilejit as tj
from benchmarks import host
from benchmarks.sweep import elementwise, matmuls, rows
from benchmarks.sweep.problem import SIZES, Case, Draw, Problem
from benchmarks.sweep.race import Race, Times, WrongResultError

# A cliff is a call that takes longer than this, at less than this share of the best peer's speed.
LEAST_SECONDS = 20e-6
LEAST_RATIO = 0.9


class Cell(NamedTuple):
    name: str
    what: str
    times: Times


def _is_cliff(ours: float, peer: float) -> bool:
    return ours > LEAST_SECONDS and peer < LEAST_RATIO * ours


def _is_behind(times: Times) -> bool:
    return _is_cliff(times.c, times.peer) or _is_cliff(times.python, times.peer)


def _selected(patterns: list[re.Pattern[str]]) -> Iterator[tuple[str, Case, str, str]]:
    for case in (*elementwise.cases(), *rows.cases(), *matmuls.cases()):
        for layout in case.layouts:
            for size in SIZES:
                name = f"{case.name}/{layout}/{size}"
                if not patterns or any(pattern.search(name) for pattern in patterns):
                    yield name, case, layout, size


def _describe(problem: Problem, draw: Draw) -> str:
    call = problem.body.splitlines()[0].split(" = ")[-1]
    layout = {"padded": "; padded", "stepped": f"; step {draw.step}"}.get(draw.layout, "")
    return f"`{call}` of {', '.join(problem.declarations()[:2])}{layout}"


def _report(cells: list[Cell], show_all: bool) -> None:
    print("| Cell | What | C, µs | Python, µs | Best peer, µs | That peer | C | Python |")
    print("|---|---|---|---|---|---|---|---|")
    for name, what, times in sorted(cells, key=lambda cell: cell.times.peer / cell.times.c):
        if show_all or _is_behind(times):
            c, python, peer, peer_name = times
            print(
                f"| {name} | {what} | {c * 1e6:.1f} | {python * 1e6:.1f} | {peer * 1e6:.1f}",
                f"| {peer_name} | {peer / c:.2f} | {peer / python:.2f} |",
            )
    print()
    for interface, field in (("C", "c"), ("Python", "python")):
        pairs = [(getattr(cell.times, field), cell.times.peer) for cell in cells]
        mean = statistics.geometric_mean(peer / ours for ours, peer in pairs)
        print(
            f"Through {interface}: {sum(_is_cliff(*pair) for pair in pairs)} of {len(cells)} cells",
            f"take over {LEAST_SECONDS * 1e6:.0f} µs and are below {LEAST_RATIO}.",
            f"The geometric mean of all ratios is {mean:.2f}.",
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench sweep", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", type=re.compile, metavar="REGEX", help="of names: CASE/LAYOUT/SIZE")
    add("--seed", type=int, default=random.randrange(10_000), help="default: a new one")
    add("--seconds", type=float, default=0.02, help="of turns in each cell (default: %(default)s)")
    add("--all", action="store_true", help="also list the cells that are not behind")
    add("--list", action="store_true", help="print the cells' names, and run nothing")
    arguments = parser.parse_args()
    selected = list(_selected(arguments.only))
    if not selected:
        parser.error("no cell has such a name; see --list")
    if arguments.list:
        print(*(name for name, *_ in selected), sep="\n")
        return 0

    torch.set_num_threads(1)
    print(f"Seed {arguments.seed}, on one thread of {host.describe()}.\n", flush=True)
    cells, failures = [], []
    unused_ops = set(tj.ops.__all__) - {"allreduce"}  # That one needs ranks: see ./dev bench-ranks.
    with tempfile.TemporaryDirectory() as cache_dir:
        race = Race(cache_dir)
        for name, case, layout, size in selected:
            draw = Draw(arguments.seed, case.name, case.types, layout, size)
            problem = case.make(draw)
            unused_ops -= set(re.findall(r"(\w+)\(", problem.body))
            what = _describe(problem, draw)
            try:
                cells.append(Cell(name, what, race.run(problem, arguments.seconds, _is_behind)))
            except (WrongResultError, RuntimeError, tj.Error) as error:
                failures.append(f"{name}, {what}: {error}")
    if unused_ops and not arguments.only:
        failures.append(f"no case uses {', '.join(sorted(unused_ops))}; add one")
    if cells:
        _report(cells, arguments.all)
    for failure in failures:
        print(f"sweep: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
