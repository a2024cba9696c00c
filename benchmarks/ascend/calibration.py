"""Fits the launch and HBM's bandwidth to vendor ops that only stream memory."""

import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.ascend.cases import CARDS, Card, cases_of
from benchmarks.ascend.tool import HERE, Tool, print_table

# The ops, and how many arrays each reads. Their odd cases are fitted, and the even ones held out.
INPUTS = {"maximum": 2, "sigmoid": 1}
ELEMENT_BYTES = {"f16": 2, "f32": 4, "i32": 4}
PIECE_BYTES = 8192
# The constants have two or three digits, so the best fit may be so far from them.
ROUNDING = 0.03


@dataclass(frozen=True)
class Sample:
    name: str
    fitted: bool
    measured_us: float
    modelled_us: float
    launch_us: float

    @property
    def error(self) -> float:
        return self.modelled_us / self.measured_us - 1


def samples_of(tool: Tool, card: Card) -> list[Sample]:
    samples = []
    text = (HERE / "stream.program").read_text().replace("program a2a3", f"program {card.chip}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "stream.program")
        file.write_text(text)
        for case in cases_of(card):
            if case.op not in INPUTS:
                continue
            pieces = round(int(case.arguments["n"]) * ELEMENT_BYTES[case.type] / PIECE_BYTES)
            call = tool.model(file, {"pieces": pieces, "inputs": INPUTS[case.op]}, card.cores)
            times = case.measured_us, call["ms"] * 1e3, call["launch_ms"] * 1e3
            samples.append(Sample(str(case), case.number % 2 == 1, *times))
    return samples


def _best_factors(samples: list[Sample]) -> tuple[float, float]:
    """Those for the launch and for the rest of the time with the least squared relative error."""
    launch = [sample.launch_us / sample.measured_us for sample in samples]
    rest = [(sample.modelled_us - sample.launch_us) / sample.measured_us for sample in samples]

    def dot(a: list[float], b: list[float]) -> float:
        return sum(x * y for x, y in zip(a, b, strict=True))

    ll, lr, rr = dot(launch, launch), dot(launch, rest), dot(rest, rest)
    determinant = ll * rr - lr * lr
    return (
        (sum(launch) * rr - sum(rest) * lr) / determinant,
        (sum(rest) * ll - sum(launch) * lr) / determinant,
    )


def held_out_error(samples: list[Sample]) -> str:
    errors = [sample.error for sample in samples if not sample.fitted]
    mean, worst = statistics.mean(map(abs, errors)), max(errors, key=abs)
    return f"{mean:.1%} on average over {len(errors)} held-out cases, and {worst:+.1%} at worst"


def run(tool: Tool) -> list[str]:
    misses = []
    for card in CARDS:
        samples = samples_of(tool, card)
        rows = [["Case", "Use", "Measured", "Modelled", "Error"]]
        for sample in samples:
            times = f"{sample.measured_us:.1f}", f"{sample.modelled_us:.1f}", f"{sample.error:+.1%}"
            rows.append([sample.name, "fitted" if sample.fitted else "held out", *times])
        print_table(f"Streaming on a {card.name}, and in the model of {card.chip}, in us", rows)
        launch, rest = _best_factors([sample for sample in samples if sample.fitted])
        print(f"The best fit has {launch:.2f} times the launch, and {rest:.2f} times the rest.")
        print(f"The model's error is {held_out_error(samples)}.\n")
        if max(abs(launch - 1), abs(rest - 1)) > ROUNDING:
            misses.append(f"the constants of {card.chip} are not the best fit")
    return misses
