"""Races tilejit against other libraries; with no arguments, in every cell."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import chart, footprint, host, table
from benchmarks.cases import (
    ATTENTION_CASES,
    CASES,
    CHECKPOINTS_CASE,
    FORMATS_CASE,
    HEADLINE_CASES,
    LAYER_CASE,
    OTHER_CASES,
    Case,
    Op,
)
from benchmarks.entrants import (
    ATTENTION_RIVALS,
    FALLBACK,
    FAMILIES,
    OURS,
    OURS_PACKED,
    RIVALS,
    Entrant,
    baselines,
)
from benchmarks.formats import PLAIN_FORMATS, gguf_types, is_gguf
from benchmarks.layers import Layer
from benchmarks.race import Race
from benchmarks.results import Results
from benchmarks.scaled_formats import SCALED_FORMATS

GROUPS = {
    "layer": [LAYER_CASE.name],
    "headline": [case.name for case in HEADLINE_CASES],
    "rest": ["startup", "memory", "calls", "growth", *(case.name for case in OTHER_CASES)],
    "formats": [FORMATS_CASE.name],
    "checkpoints": [CHECKPOINTS_CASE.name],
    "attention": [*(case.name for case in ATTENTION_CASES), "workspace"],
}
PARTS = (*GROUPS, *GROUPS["headline"], *GROUPS["rest"], *GROUPS["attention"])


def _names(choices: tuple[str, ...]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.lower().split(",")
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(choices)}")
        return names

    return parse


def _counts(most: int) -> Callable[[str], list[int]]:
    def parse(text: str) -> list[int]:
        if not all(item.isdecimal() and 1 <= int(item) <= most for item in text.split(",")):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers from 1 to {most}")
        return sorted({int(item) for item in text.split(",")})

    return parse


def _parse_arguments(cores: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("parts", nargs="*", type=_names(PARTS), metavar="CASE", help=", ".join(PARTS))
    formats = f"{', '.join(PLAIN_FORMATS)}, or any quantized GGUF type, such as q6_k"
    add("--formats", type=lambda text: text.lower().split(","), metavar="A,B", help=formats)
    add("--tokens", type=_counts(65536), metavar="N,M")
    add("--threads", type=_counts(cores), metavar="N,M")
    peers = (*FAMILIES, "none")
    add("--peers", type=_names(peers), default=FAMILIES, metavar="A,B", help=", ".join(peers))
    add("--against", type=Path, metavar="LIBRARY", help="also race this build of libtilejit.so")
    add("--isa", choices=("native", "avx2"), default="native", help="avx2 holds everyone to AVX2")
    add("--everyone", action="store_true", help="keep the peers that are slow and far behind")
    add("--seconds", type=float, default=0.7, help="of rounds in each cell (default: %(default)s)")
    add("--json", type=Path, default=host.ROOT / "build/bench.json", metavar="FILE")
    add("--chart", type=Path, default=host.ROOT / "build/bench.svg", metavar="FILE")
    add(
        "--show", type=Path, nargs="+", metavar="JSON", help="print and chart earlier runs' medians"
    )
    arguments = parser.parse_args()
    asked = [name for names in arguments.parts for name in names] or list(GROUPS)
    arguments.parts = [part for name in asked for part in GROUPS.get(name, [name])]
    if arguments.isa != host.ISA:
        parser.error("give --isa once, to ./dev bench or to benchmarks/run")
    for path in (arguments.json, arguments.chart):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    if arguments.against:
        arguments.against = arguments.against.absolute()
        if not arguments.against.is_file():
            parser.error(f"there is no file {arguments.against}; give --against a libtilejit.so")
        tool = host.tool_beside(arguments.against)
        if "startup" in arguments.parts and not tool.is_file():
            parser.error(f"startup needs that build's tool too, at {tool}")
    return arguments


def _check_formats(asked: list[str]) -> None:
    for format in asked:
        if is_gguf(format) and format not in gguf_types():
            known = ", ".join((*PLAIN_FORMATS, *SCALED_FORMATS, *gguf_types()))
            print(f"bench: --formats: {format!r} is none of {known}", file=sys.stderr)
            sys.exit(2)


def _formats(case: Case, asked: list[str] | None) -> list[str]:
    if not asked or not case.is_matmul:
        return [format for format in case.formats or gguf_types() if not asked or format in asked]

    def fits(format: str) -> bool:
        if format == "w8a8":
            return case.op == Op.LINEAR
        if format in SCALED_FORMATS:
            return case is CHECKPOINTS_CASE
        block = gguf_types()[format].block_values if is_gguf(format) else 1
        return case.hidden % block == case.inner % block == 0

    return list(filter(fits, asked))


def _sizes(case: Case, arguments: argparse.Namespace, cores: int) -> Iterator[tuple[int, int]]:
    both = case in HEADLINE_CASES + ATTENTION_CASES and cores > 1
    for tokens in arguments.tokens or case.tokens:
        for threads in arguments.threads or ((1, 2) if both else (1,)):
            yield tokens, threads


def _entrants(rivals: tuple[Entrant, ...], arguments: argparse.Namespace) -> list[Entrant]:
    asked = [entrant for entrant in rivals if entrant.family in arguments.peers]
    if absent := {entrant.family for entrant in asked if not entrant.is_installed()}:
        print(f"bench: not installed, so left out: {', '.join(sorted(absent))}", file=sys.stderr)
    ours = [OURS, OURS_PACKED, *(baselines(arguments.against) if arguments.against else ())]
    return [*ours, *(entrant for entrant in asked if entrant.family not in absent)]


def _measure(arguments: argparse.Namespace, cores: int) -> Results:
    results = Results(machine=host.describe())
    entrants = _entrants(RIVALS, arguments)
    # These start processes, so they go before OpenMP pins this one to a core.
    if "startup" in arguments.parts:
        with_torch = any(entrant.family == "torch.compile" for entrant in entrants)
        results.startup = footprint.measure_startup(with_torch, arguments.against)
    if "memory" in arguments.parts:
        results.memory = footprint.measure_memory()
    if "calls" in arguments.parts and any(entrant.family == "onednn" for entrant in entrants):
        results.calls = footprint.measure_calls()
    if "growth" in arguments.parts:
        results.growth = footprint.measure_growth()
    results.versions["tilejit"] = OURS.version()
    if arguments.against:
        results.versions["baseline"] = f"at {arguments.against}"
    _check_formats(arguments.formats or [])
    if "workspace" in arguments.parts:
        results.attention_workspace = footprint.measure_attention_workspace()

    for case in (case for case in CASES if case.name in arguments.parts):
        field = [e for e in entrants if e is not FALLBACK or case in HEADLINE_CASES]
        if case.op == Op.ATTENTION:
            field = _entrants(ATTENTION_RIVALS, arguments)
        for format in _formats(case, arguments.formats):
            peers = (e for e in field if e.is_peer and e.enters(case, format))
            results.versions |= {peer.adapter: peer.version() for peer in peers}
            race = Race(Layer(case, format), field, results.failures, arguments.everyone)
            with contextlib.closing(race):
                for tokens, threads in _sizes(case, arguments, cores):
                    results.cells.append(race.run(tokens, threads, arguments.seconds))
                    if len(results.cells) == 1:
                        print(table.HEADER)
                    print(table.row(results.cells[-1], results.cells), flush=True)
                    results.write(arguments.json)
            del race  # Frees the weights before the next are made.
    results.write(arguments.json)
    return results


def main() -> int:
    cores = len(os.sched_getaffinity(0))
    arguments = _parse_arguments(cores)
    if arguments.show:
        results = Results()
        for path in arguments.show:
            try:
                results.add(path)
            except (OSError, ValueError, KeyError, TypeError) as error:
                sys.exit(f"bench: cannot show {path}: {error}")
        results.keep_medians()
        print(table.HEADER, *(table.row(cell, results.cells) for cell in results.cells), sep="\n")
    elif not host.LIBRARY.is_file():
        sys.exit(f"bench: there is no {host.LIBRARY}; run ./dev build")
    else:
        results = _measure(arguments, cores)
    print(f"\n{table.summary(results)}")
    if any(cell.case == LAYER_CASE.name for cell in results.cells):
        arguments.chart.write_text(chart.draw(results))
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
