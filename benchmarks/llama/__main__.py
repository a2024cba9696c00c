"""Time llama.cpp with the plug-in, beside stock and ik_llama.cpp, each in its best mode."""

import argparse
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import host
from benchmarks.llama.entrants import ENTRANTS, Entrant, Test
from benchmarks.llama.models import bytes_per_token, granite, qwen3_layers
from benchmarks.llama.programs import THREADS

PROMPT, GENERATION = Test(512), Test(0, generates=True)
# Speculative decoding and parallel slots bring batches of a few tokens.
SHORT_TESTS = [PROMPT, GENERATION, Test(2), Test(4), Test(8)]
QUANTIZED_CACHE, BF16_CACHE = "-ctk q8_0 -ctv q8_0", "-ctk bf16 -ctv bf16"


class Race:
    def __init__(self, model: Path, threads: int, rounds: int) -> None:
        self.model, self.threads, self.rounds = model, threads, rounds
        # For each test, entrant and mode, the tokens a second of each round.
        self.speeds: dict[tuple[Test, Entrant], dict[str, list[float]]] = defaultdict(dict)

    def best(self, test: Test, entrant: Entrant) -> tuple[float, str]:
        modes = self.speeds[test, entrant].items()
        return max((statistics.median(speeds), mode) for mode, speeds in modes)

    def run(self, tests: list[Test], modes: dict[Entrant, list[str]], repeats: int) -> None:
        """Entrants take turns. After the first round, only modes that lead in some test go on."""
        for _ in range(self.rounds):
            for entrant, flags in modes.items():
                for mode in flags:
                    self._time(entrant, mode, tests, repeats)
            modes = {e: sorted({self.best(test, e)[1] for test in tests}) for e in modes}

    def run_long(self, test: Test) -> None:
        """Each entrant starts from its best mode in the short test of the same kind."""
        short = GENERATION if test.generates else PROMPT
        options = ["", QUANTIZED_CACHE, BF16_CACHE, *([] if test.generates else ["-ub 2048"])]
        modes = {e: [f"{self.best(short, e)[1]} {o}".strip() for o in options] for e in ENTRANTS}
        self.run([test], modes, repeats=1)

    def _time(self, entrant: Entrant, mode: str, tests: list[Test], repeats: int) -> None:
        try:
            speeds = entrant.time(self.model, mode, tests, self.threads, repeats)
        except RuntimeError:
            # llama.cpp itself aborts on some models with a quantized cache.
            if QUANTIZED_CACHE not in mode:
                raise
            print(f"{entrant.name} fails on {self.model.name} with {mode}", file=sys.stderr)
            return
        for test, speed in speeds.items():
            self.speeds[test, entrant].setdefault(mode, []).append(speed)

    def row(self, test: Test) -> str:
        results = [self.best(test, entrant) for entrant in ENTRANTS]
        *peers, ours = (speed for speed, _ in results)
        read = f"{ours * bytes_per_token(self.model, test.tokens) / 1e9:.0f}" * test.generates
        cells = [self.model.stem, str(test), *(f"{speed:.0f} `{mode}`" for speed, mode in results)]
        return f"| {' | '.join(cells)} | {ours / peers[0]:.2f} | {ours / max(peers):.2f} | {read} |"


def _model(name: str) -> Path:
    if name.endswith(".gguf"):
        return Path(name)
    family, _, quantization = name.rpartition(":")
    if family not in ("", "qwen3"):
        sys.exit(f"bench-llama: {name!r} is not a GGUF file, TYPE or qwen3:TYPE")
    return (qwen3_layers if family else granite)(quantization)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-llama", description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=["Q4_K_M", "qwen3:Q4_K_M"],
        help="a GGUF file; a type for granite, such as Q8_0; or qwen3:TYPE (default: %(default)s)",
    )
    add("--threads", type=int, default=THREADS)
    add("--rounds", type=int, default=3, help="in which the entrants take turns")
    add("--long", type=int, metavar="TOKENS", help="also time such a prompt, and generation after")
    options = parser.parse_args()

    print(f"{host.describe()}, {options.threads} threads. Tokens a second in each entrant's best")
    print("mode: the median of rounds. GB/s counts the weights and the f16 cache that we read.\n")
    names = [entrant.name for entrant in ENTRANTS]
    titles = ["Model", "Test", *names, "Over stock", "Over the best", "GB/s"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in options.models:
        race = Race(_model(name), options.threads, options.rounds)
        race.run(SHORT_TESTS, {entrant: list(entrant.modes) for entrant in ENTRANTS}, repeats=3)
        print(*map(race.row, SHORT_TESTS), sep="\n", flush=True)
        for test in (Test(options.long), Test(options.long, generates=True)) * bool(options.long):
            race.run_long(test)
            print(race.row(test), flush=True)


main()
