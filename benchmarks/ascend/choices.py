"""What three of the compiler's choices are worth, in modelled cycles."""

import tempfile
from pathlib import Path

from benchmarks.ascend.layers import LAYERS, TOKENS
from benchmarks.ascend.tool import CHIPS, HERE, Tool, print_table, write_ids

EXPERTS = 128
TILE_ROWS = 128


def _row(case: str, chip: str, ours: dict[str, float], other: dict[str, float]) -> list[str]:
    cycles = ours["cycles"], other["cycles"]
    return [case, chip, *(f"{count:,.0f}" for count in cycles), f"{cycles[1] / cycles[0]:.2f}"]


def _experts(tool: Tool, chip: str, rows_each: int, folder: Path) -> dict[str, float]:
    tokens = EXPERTS * rows_each
    ids = write_ids(folder, {"ids": ([tokens], list(range(EXPERTS)) * rows_each)})
    return tool.model(HERE / "experts.tj", {"tokens": tokens}, f"--target={chip}", f"--in={ids}")


def _valid_rows(tool: Tool) -> list[list[str]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for chip in CHIPS:
            padded = _experts(tool, chip, TILE_ROWS, Path(folder))
            for count in (1, 8, 64):
                valid = _experts(tool, chip, count, Path(folder))
                rows.append(_row(f"{count} for each expert", chip, valid, padded))
    return rows


def _without(
    tool: Tool, choice: str, case: str, chip: str, file: Path, sizes: dict[str, int]
) -> list[str]:
    target = f"--target={chip}"
    others = [f"--without={name}" for name in choice.split()]
    return _row(
        case, chip, tool.model(file, sizes, target), tool.model(file, sizes, target, *others)
    )


def _launches(tool: Tool, choice: str) -> list[list[str]]:
    layer = LAYERS[0]
    sizes = {"hidden": layer.hidden, "inner": layer.inner}
    return [
        _without(tool, choice, f"{tokens} tokens", chip, layer.file, sizes | {"tokens": tokens})
        for chip in CHIPS
        for tokens in TOKENS
    ]


def _row_sums(tool: Tool) -> list[list[str]]:
    file = HERE / "row_sum.tj"
    return [
        _without(tool, "folding", f"4096 x {width}", "a2a3", file, {"rows": 4096, "width": width})
        for width in (64, 512, 4096)
    ]


def run(tool: Tool) -> list[str]:
    name = LAYERS[0].name
    tables = {
        f"Run-time valid rows, against each expert padded to {TILE_ROWS}": _valid_rows(tool),
        f"{name}: mixed kernels, against epilogues as later stages": _launches(tool, "mixing"),
        f"{name}: one mixed launch, against separate ones": _launches(tool, "mixing merging"),
        "An i32 row sum by folding, against the vendor's instruction": _row_sums(tool),
    }
    for title, rows in tables.items():
        print_table(f"{title}, in cycles", [["Case", "Chip", "Ours", "Other", "Ratio"], *rows])
    return []
