"""Our modelled times over the measured times of the vendor's ops."""

import random
import re
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.ascend import calibration
from benchmarks.ascend.cases import CARDS, Card, Case, cases_of
from benchmarks.ascend.tool import Tool, print_table, write_ids
from benchmarks.ascend.vendor_graphs import GRAPHS

MEAN_GOAL = 1.0
WORST_GOAL = 1.3


def _ids(case: Case) -> dict[str, tuple[list[int], list[int]]]:
    """The shape and the values of each input that steers the case's kernels."""
    arguments = case.arguments
    if "groups" in arguments:
        sizes = [int(size) for size in arguments["groups"].split("/")]
        return {"sizes": ([len(sizes)], sizes)}
    if "rows" not in arguments:
        return {}
    draw = random.Random(1)
    k, m = int(arguments["k"]), int(arguments["m"])
    inputs = {"places": ([k, m], draw.sample(range(int(arguments["rows"])), k * m))}
    if "experts" in arguments:
        inputs["ids"] = [k, m], draw.choices(range(int(arguments["experts"])), k=k * m)
    return inputs


def modelled_us(tool: Tool, card: Card, case: Case, folder: Path) -> float:
    text = "\n".join(GRAPHS[case.op](case.type, case.arguments))
    file = folder / "case.tj"
    file.write_text(text)
    dims = set(re.findall(r"\w+", " ".join(re.findall(r"\[.*]", text))))
    sizes = {name: int(size) for name, size in case.arguments.items() if name in dims}
    options = [f"--target={card.chip}", card.cores]
    if ids := _ids(case):
        options.append(f"--in={write_ids(folder, ids)}")
    return tool.model(file, sizes, *options)["ms"] * 1e3


def _summary(name: str, ratios: Mapping[str, float]) -> list[str]:
    worst = max(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    return [name, str(len(ratios)), f"{mean:.2f} modelled", f"{ratios[worst]:.2f} in {worst}"]


def _compare(tool: Tool, card: Card, folder: Path) -> list[str]:
    rows = [["Case", "Type", "Arguments", "Ours", "The vendor's", "Ratio"]]
    by_op: dict[str, dict[str, float]] = {}
    for case in cases_of(card):
        if case.op not in GRAPHS:
            continue
        ours = modelled_us(tool, card, case, folder)
        ratio = by_op.setdefault(case.op, {})[str(case)] = ours / case.measured_us
        shown = " ".join(f"{k}={v}" for k, v in case.arguments.items() if k != "groups")
        times = f"{ours:.1f} modelled", f"{case.measured_us:.1f} measured"
        rows.append([str(case), case.type, shown, *times, f"{ratio:.2f}"])
    print_table(f"Ours on {card.chip} and the vendor's on a {card.name}, in us", rows)

    ratios = {name: ratio for own in by_op.values() for name, ratio in own.items()}
    rows = [["Op", "Cases", "Geometric mean", "Worst"]]
    rows += [_summary(op, own) for op, own in (by_op | {"All": ratios}).items()]
    print_table(f"Our modelled time on {card.chip} over the vendor's measured time", rows)
    error = calibration.held_out_error(calibration.samples_of(tool, card))
    print(f"On ops that only stream memory, the model's error is {error}.\n")

    misses = []
    if (mean := statistics.geometric_mean(ratios.values())) > MEAN_GOAL:
        misses.append(f"on {card.chip} we are modelled at {mean:.2f} times the vendor's time")
    if slow := sum(ratio > WORST_GOAL for ratio in ratios.values()):
        misses.append(f"on {card.chip}, {slow} of {len(ratios)} cases are above {WORST_GOAL}")
    return misses


def run(tool: Tool) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        return [miss for card in CARDS for miss in _compare(tool, card, Path(folder))]
