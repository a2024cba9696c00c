"""Asks the tool for modelled figures, and prints them."""

import json
import struct
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"
CHIPS = ("a2a3", "a5")


@dataclass(frozen=True)
class Tool:
    path: Path

    def run(self, *arguments: str | Path) -> dict[str, float]:
        done = subprocess.run([self.path, *arguments], stdout=subprocess.PIPE, check=True)
        figures: dict[str, float] = json.loads(done.stdout)
        return figures

    def model(self, file: Path, sizes: Mapping[str, int], *options: str | Path) -> dict[str, float]:
        dims = [f"--dim={name}={size}" for name, size in sizes.items()]
        return self.run("explain", file, "--json", *dims, *options)


def write_tensors(path: Path, tensors: Mapping[str, tuple[str, list[int], bytes]]) -> Path:
    """Writes a safetensors file, from each tensor's type, shape and bytes."""
    entries, data = {}, b""
    for name, (dtype, shape, own) in tensors.items():
        offsets = [len(data), len(data) + len(own)]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += own
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def write_ids(folder: Path, ids: Mapping[str, tuple[list[int], list[int]]]) -> Path:
    """Does so for i32 tensors, from each one's shape and values."""
    tensors = {
        name: ("I32", shape, struct.pack(f"<{len(values)}i", *values))
        for name, (shape, values) in ids.items()
    }
    return write_tensors(folder / "ids.safetensors", tensors)


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    print(title, "", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
