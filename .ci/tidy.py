#!/usr/bin/env python3
"""Runs clang-tidy on the units that the build compiles, so each folder's headers are parsed once.

usage: tidy.py BUILD_FOLDER [PART_OF_A_PATH...]
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def units(build: Path, parts: list[str]) -> list[str]:
    files = {entry["file"] for entry in json.loads((build / "compile_commands.json").read_text())}
    # A source that the build has yet to generate is not ours to tidy.
    present = (file for file in files if Path(file).exists())
    return sorted(file for file in present if not parts or any(part in file for part in parts))


def findings(build: Path, unit: str) -> str:
    command = ["clang-tidy-19", "--quiet", f"-p={build}", f"--config-file={ROOT / '.clang-tidy'}"]
    # The commands are GCC's, and its warnings are the build's business.
    command += ["--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option", unit]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{unit}:\n{result.stdout}{result.stderr}" if result.returncode else ""


def main() -> int:
    build = Path(sys.argv[1])
    chosen = units(build, sys.argv[2:])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = [text for text in pool.map(lambda unit: findings(build, unit), chosen) if text]
    print(*failures, f"clang-tidy: {len(failures)} of {len(chosen)} units have findings", sep="\n")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
