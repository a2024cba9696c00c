"""Time llama.cpp with the plug-in, beside stock in both of its repacking modes."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

from benchmarks import host
from benchmarks.llama.models import granite, qwen3_layers
from benchmarks.llama.programs import OURS, STOCK, THREADS, run

ENTRANTS = {
    "stock": (STOCK, 1),
    "stock, --no-repack": (STOCK, 0),
    "tilejit": (OURS, 1),
    "tilejit, --no-repack": (OURS, 0),
}


def race(model: Path, options: argparse.Namespace) -> dict[tuple[str, str], list[float]]:
    """Tokens a second for each entrant and test, once for each round."""
    speeds = defaultdict(list)
    for _ in range(options.rounds):
        for entrant, (settings, repack) in ENTRANTS.items():
            output = run(
                settings,
                "llama-bench",
                *("-m", model, "-t", options.threads, "--repack", repack, "-r", 3, "-o", "json"),
                *("-p", options.prompt, "-n", options.generate, "-d", options.depth),
            ).stdout
            for test in json.loads(output):
                name = "prompt" if test["n_prompt"] else "generation"
                speeds[entrant, name].append(statistics.median(test["samples_ts"]))
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-llama", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=["Q4_K_M", "qwen3"],
        help="a GGUF file, a type for granite such as Q8_0, or qwen3 (default: Q4_K_M qwen3)",
    )
    parser.add_argument("--threads", type=int, default=THREADS)
    parser.add_argument("--rounds", type=int, default=3, help="in which the entrants take turns")
    parser.add_argument("--prompt", type=int, default=512, help="tokens")
    parser.add_argument("--generate", type=int, default=64, help="tokens")
    parser.add_argument("--depth", type=int, default=0, help="tokens already in the cache")
    options = parser.parse_args()

    print(f"{host.describe()}, {options.threads} threads. Tokens a second: the median of rounds,")
    print("and for tilejit its ratio to stock's better mode.\n")
    print("| Model | Test |", " | ".join(ENTRANTS), "|\n" + "|---" * (2 + len(ENTRANTS)) + "|")
    for name in options.models:
        given = Path(name).suffix == ".gguf"
        model = Path(name) if given else qwen3_layers() if name == "qwen3" else granite(name)
        speeds = {key: statistics.median(each) for key, each in race(model, options).items()}
        for test in dict.fromkeys(test for _, test in speeds):
            row = [speeds[entrant, test] for entrant in ENTRANTS]
            cells = [f"{speed:.0f}" for speed in row[:2]]
            cells += [f"{speed:.0f}, {speed / max(row[:2]):.2f}" for speed in row[2:]]
            print(f"| {model.stem} | {test} |", " | ".join(cells), "|", flush=True)


main()
