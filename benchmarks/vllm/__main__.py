"""Time `vllm serve` on granite with the plug-in, beside stock vLLM with and without zentorch."""

import argparse
import json
import random
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks import host
from benchmarks.vllm import models
from benchmarks.vllm.formats import FORMATS
from benchmarks.vllm.server import FOLDER, OURS, STOCK, Server, StartError, serving

# vLLM turns to AMD's kernels if it can import them.
ENTRANTS = {"stock": STOCK, "zentorch": {"PYTHONPATH": str(FOLDER / "zentorch")}, "tilejit": OURS}
REQUESTS = (1, 16)
PROMPT, SHORT_PROMPT, GENERATED = 128, 8, 32
LAYER_TOKENS = (1, 16, 512)
# Quick cells are repeated for this long, and the best round counts.
SECONDS = 2
NO_KERNEL = re.compile(
    r"(NotImplementedError: No .* backend|ValueError: (Failed to find a kernel|Unsupported FP8)).*"
)

Speeds = dict[str, float]


def _seconds(server: Server, requests: int, prompt: int, generated: int) -> float:
    draw, rounds = random.Random(0), list[float]()
    while sum(rounds) < SECONDS:
        prompts = [[draw.randrange(100, 40000) for _ in range(prompt)] for _ in range(requests)]
        start = time.perf_counter()
        server.complete(prompts, generated)
        rounds.append(time.perf_counter() - start)
    return min(rounds)


def _measure(server: Server) -> Speeds:
    """Tokens a second."""
    server.complete([[100] * PROMPT] * 2, 4)
    speeds = {}
    for requests in REQUESTS:
        speeds[f"Prompt, {requests} at once"] = (
            requests * PROMPT / _seconds(server, requests, PROMPT, 1)
        )
        first, every = (_seconds(server, requests, SHORT_PROMPT, n) for n in (1, 1 + GENERATED))
        speeds[f"Generation, {requests} at once"] = requests * GENERATED / (every - first)
    for tokens in LAYER_TOKENS:
        (seconds,) = server.ask("/collective_rpc", method="time_layers", args=[tokens])["results"]
        speeds |= {
            f"One layer: {kind}, batch {tokens}": tokens / it for kind, it in seconds.items()
        }
    return speeds


def _run(model: Path, settings: Mapping[str, str], flags: list[str]) -> Speeds:
    """Nothing, if a peer cannot run the model."""
    try:
        with serving(model, settings, *flags, extension="benchmarks.vllm.worker.Timer") as server:
            speeds = _measure(server)
            (stats,) = server.stats()
    except StartError as error:
        cause = NO_KERNEL.search(str(error))
        if settings is OURS or cause is None:
            raise
        print(f"bench-vllm: {model.name}: {cause[0]}", file=sys.stderr)
        return {}
    if stats["fallbacks"] or (stats["launches"] > 0) != (settings is OURS):
        raise RuntimeError(f"tilejit must run when it is on, and only then: {stats}")
    return speeds


def _rows(format: str, results: dict[str, Speeds]) -> list[str]:
    rows = []
    for test, ours in results.get("tilejit", {}).items():
        speeds = [results.get(name, {}).get(test) for name in ENTRANTS]
        best = max(filter(None, speeds[:-1]), default=None)
        cells = [format, test, *(f"{it:,.1f}" if it else "" for it in speeds)]
        rows.append(f"| {' | '.join(cells)} | {f'{ours / best:.2f}' if best else ''} |")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-vllm", description=__doc__)
    add = parser.add_argument
    formats = f"bf16, {', '.join(FORMATS)} (default: %(default)s)"
    add("formats", nargs="*", default=["bf16", "W4A16", "W8A8", "FP8"], help=formats)
    add("--only", nargs="+", choices=ENTRANTS, help="for the others, show the last run's figures")
    add("--eager", action="store_true", help="without torch.compile")
    options = parser.parse_args()
    if unknown := set(options.formats) - {"bf16", *FORMATS}:
        parser.error(f"there is no format {unknown.pop()}")

    print(f"{host.describe()}. Tokens a second; a blank is a model that the peer cannot run.\n")
    titles = ["Weights", "Test", *ENTRANTS, "Over the best"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)
    for format in options.formats:
        model = models.granite(format)
        file = FOLDER / f"speeds-{format}{'-eager' * options.eager}.json"
        results = json.loads(file.read_text()) if options.only and file.exists() else {}
        for name in options.only or ENTRANTS:
            results[name] = _run(model, ENTRANTS[name], ["--enforce-eager"] * options.eager)
            file.write_text(json.dumps(results, indent=1))
        print(*_rows(format, results), sep="\n", flush=True)


main()
