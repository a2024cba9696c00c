"""Prints tables of modelled Ascend times, and fails if one misses its goal."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.ascend import calibration, choices, layers, matmul, quantized, vendor
from benchmarks.ascend.tool import Tool

# Each prints its tables, and returns the goals that it has missed.
PARTS = {
    "calibration": calibration.run,
    "vendor": vendor.run,
    "matmul": matmul.run,
    "layers": layers.run,
    "skewed": layers.run_skewed,
    "choices": choices.run,
    "quantized": quantized.run,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-ascend", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all"
    )
    parser.add_argument("--tool", type=Path, default=Path("build/bin/tilejit"))
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part not in PARTS:
            parser.error(f"{part!r} is none of {', '.join(PARTS)}")
    tool = Tool(arguments.tool)
    try:
        misses = [miss for part in arguments.parts or PARTS for miss in PARTS[part](tool)]
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"bench-ascend: {error}", file=sys.stderr)
        return 2
    for miss in misses:
        print(f"Missed: {miss}.")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
