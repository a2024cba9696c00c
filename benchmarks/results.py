"""What a run found, as it is written to JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

# Each of our entrants, and its counterpart on the library that --against names.
BASELINE_NAMES = {"tilejit": "baseline", "tilejit packed": "baseline packed"}


@dataclass(frozen=True)
class Timing:
    name: str
    best_ms: float
    median_ms: float
    calls: int
    error: float
    is_peer: bool
    packed: bool
    inexact: bool


@dataclass(frozen=True)
class Cell:
    case: str
    format: str
    tokens: int
    threads: int
    workspace_bytes: int
    limits: dict[str, float]
    timings: list[Timing]

    def timing(self, name: str) -> Timing | None:
        return next((timing for timing in self.timings if timing.name == name), None)

    @property
    def ours(self) -> Timing | None:
        """On packed weights if that is faster, as the peers are."""
        ours = filter(None, (self.timing("tilejit"), self.timing("tilejit packed")))
        return min(ours, key=lambda timing: timing.best_ms, default=None)

    @property
    def peers(self) -> list[Timing]:
        """The best first."""
        return sorted((t for t in self.timings if t.is_peer), key=lambda t: t.best_ms)

    @property
    def ratio(self) -> float | None:
        return self.peers[0].best_ms / self.ours.best_ms if self.ours and self.peers else None

    def ratio_of(self, name: str) -> float | None:
        timing = self.timing(name)
        return self.peers[0].best_ms / timing.best_ms if timing and self.peers else None


@dataclass
class Results:
    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)
    startup: dict[str, float] = field(default_factory=dict)
    memory: dict[str, float] = field(default_factory=dict)
    calls: dict[str, list[float]] = field(default_factory=dict)
    growth: dict[str, list[float]] = field(default_factory=dict)
    attention_workspace: dict[str, int] = field(default_factory=dict)  # By the prompt's length.
    failures: list[str] = field(default_factory=list)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def add(self, path: Path) -> None:
        stored = json.loads(path.read_text())
        if self.machine not in ("", stored["machine"]):
            raise ValueError(f"it is from another processor or --isa: {stored['machine']}")
        self.machine = stored["machine"]
        self.versions |= stored["versions"]
        for cell in stored["cells"]:
            self.cells.append(Cell(**cell | {"timings": [Timing(**t) for t in cell["timings"]]}))
        self.startup |= stored["startup"]
        self.memory |= stored["memory"]
        self.calls |= stored["calls"]
        self.growth |= stored.get("growth", {})
        self.attention_workspace |= stored.get("attention_workspace", {})
        self.failures += stored["failures"]

    def keep_medians(self) -> None:
        """Of a cell that several runs measured, keeps the median ratio, or the lower of two."""
        runs: dict[tuple[str, str, int, int], list[Cell]] = {}
        for cell in self.cells:
            runs.setdefault((cell.case, cell.format, cell.tokens, cell.threads), []).append(cell)
        self.cells = [
            sorted(cells, key=lambda cell: cell.ratio or 0)[(len(cells) - 1) // 2]
            for cells in runs.values()
        ]
