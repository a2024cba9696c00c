"""The table of the vendor's measured times."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.ascend.tool import HERE


@dataclass(frozen=True)
class Card:
    name: str
    chip: str
    clusters: int

    @property
    def cores(self) -> str:
        return f"--cores={self.clusters}"


# The cluster counts are those that cann-bench's own bounds for matmuls imply.
CARDS = (Card("910B2", "a2a3", clusters=24), Card("950PR", "a5", clusters=32))


@dataclass(frozen=True)
class Case:
    op: str
    number: int
    type: str
    arguments: Mapping[str, str]
    measured_us: float

    def __str__(self) -> str:
        return f"{self.op} {self.number}"


def cases_of(card: Card) -> list[Case]:
    lines = (HERE / "vendor_times.csv").read_text().splitlines()
    return [
        Case(
            row["op"],
            int(row["case"]),
            row["type"],
            dict(pair.split("=") for pair in row["arguments"].split()),
            float(row[card.name]),
        )
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
        if row[card.name]
    ]
