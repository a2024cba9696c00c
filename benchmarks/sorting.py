"""Races topk and sort against NumPy and PyTorch, on one thread and from Python.

Everyone gives the best values and their ids, best first. A peer may break ties as it likes.
"""

import argparse
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

import tilejit as tj

VOCABULARY = 151_936
Array: TypeAlias = np.ndarray[Any, Any]
Way = Callable[[], Any]


class Cell(NamedTuple):
    rows: int
    width: int
    k: int  # The width, for a sort.
    values: str = "normal"
    dtype: str = "f32"


def cells() -> Iterator[Cell]:
    for k in (1, 8, 50, 1000, 10_000, VOCABULARY):
        yield Cell(1, VOCABULARY, k)
    for k in (50, 1000, VOCABULARY):
        for values in ("rising", "falling", "equal", "ties"):
            yield Cell(1, VOCABULARY, k, values)
        for dtype in ("bf16", "i32"):
            yield Cell(1, VOCABULARY, k, dtype=dtype)
    yield from (Cell(1, 262_144, 1000), Cell(64, VOCABULARY, 50), Cell(512, 128, 8))
    yield from (Cell(512, 1000, 8), Cell(512, 1000, 50), Cell(512, 1000, 1000))


def make_input(cell: Cell) -> torch.Tensor:
    x = torch.randn(cell.rows, cell.width, generator=torch.Generator().manual_seed(0))
    if cell.values in ("rising", "falling"):
        x = x.sort(descending=cell.values == "falling").values
    elif cell.values != "normal":
        x = (x * (cell.values == "ties") * 4).round() + 1
    if cell.dtype == "i32":
        return (x * 2**28).to(torch.int32)
    return x.to(torch.bfloat16) if cell.dtype == "bf16" else x


def by_argsort(x: Array, k: int) -> tuple[Array, Array]:
    if k == 1:
        ids = x.argmax(-1, keepdims=True)
    elif k == x.shape[-1]:
        ids = x.argsort()[:, ::-1]
    else:
        best = x.argpartition(-k)[:, -k:]
        ids = np.take_along_axis(best, np.take_along_axis(x, best, -1).argsort()[:, ::-1], -1)
    return take(x, ids), ids


def by_threshold(x: Array, k: int) -> tuple[Array, Array]:
    """Partitions the values alone, which is quicker than with their ids. For one row."""
    row = x[0]
    best = np.flatnonzero(row >= np.partition(row, -k)[-k])
    ids = best[row[best].argsort()[::-1][:k]]
    return row[ids][None], ids[None]


def by_packing(x: Array, k: int) -> tuple[Array, Array]:
    """Sorts 64-bit words that hold a key above an id, which is quicker than argsort."""
    words = np.empty((*x.shape, 2), np.int32)
    words[..., 0] = np.arange(x.shape[-1], dtype=np.int32)
    bits = x.view(np.int32)
    words[..., 1] = ~(bits ^ (bits >> 31 & 0x7FFFFFFF) if x.dtype == np.float32 else bits)
    packed = words.view(np.int64)[..., 0]
    if k < x.shape[-1]:
        packed.partition(k - 1)
    packed = packed[:, :k]
    packed.sort()
    ids = packed & 0xFFFFFFFF
    return take(x, ids), ids


def take(x: Array, ids: Array) -> Array:
    return x[0].take(ids) if len(x) == 1 else np.take_along_axis(x, ids, -1)


def ways(cell: Cell, x: torch.Tensor, engine: tj.Engine) -> dict[str, Way]:
    whole = cell.k == cell.width
    op = "sort(x, descending=true)" if whole else f"topk(x, k={cell.k})"
    text = f"input x: {cell.dtype}[{cell.rows}, {cell.width}]\nv, i = {op}\noutput v, i"
    function = tj.Function(tj.Graph(text), engine=engine)
    found: dict[str, Way] = {
        "tilejit": functools.partial(function, x if cell.dtype == "bf16" else x.numpy()),
        "torch.topk": lambda: x.topk(cell.k),
    }
    if whole:
        found["torch.sort"] = lambda: x.sort(descending=True)
    # NumPy has no bf16, so it is given f32 for nothing.
    array = (x.float() if cell.dtype == "bf16" else x).numpy()
    for way in (by_argsort, by_packing, *[by_threshold] * (cell.rows == 1 and not whole)):
        found[f"NumPy {way.__name__.replace('_', ' ')}"] = functools.partial(way, array, cell.k)
    return found


def check(name: str, way: Way, x: torch.Tensor, k: int) -> None:
    values, ids = (a if isinstance(a, torch.Tensor) else torch.tensor(a.copy()) for a in way())
    wanted = x.sort(descending=True, stable=True)
    right = torch.equal(values.double(), wanted.values[:, :k].double())
    right &= torch.equal(x.gather(-1, ids.long()), wanted.values[:, :k])
    if not right or (name == "tilejit" and not torch.equal(ids.long(), wanted.indices[:, :k])):
        raise SystemExit(f"bench-sort: {name} is wrong")


def best_seconds(entrants: dict[str, Way], seconds: float) -> dict[str, float]:
    """They take turns of a few calls each."""
    best = dict.fromkeys(entrants, math.inf)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, way in entrants.items():
            for _ in range(1 if 0.01 < best[name] < math.inf else 3):
                start = time.perf_counter()
                way()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-sort", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.4, help="in each cell")
    seconds = max(parser.parse_args().seconds, 0.001)
    torch.set_num_threads(1)
    engine = tj.Engine(threads=1, fallback=False)
    print("| Rows | k | Values | tilejit, µs | Best peer, µs | Ratio | That peer |")
    print("|---|---|---|---|---|---|---|")
    for cell in cells():
        x = make_input(cell)
        entrants = ways(cell, x, engine)
        for name, way in entrants.items():
            check(name, way, x, cell.k)
        times = best_seconds(entrants, seconds)
        ours = times.pop("tilejit")
        peer = min(times, key=times.__getitem__)
        k = "all" if cell.k == cell.width else f"{cell.k:,}"
        print(
            f"| {cell.rows} of {cell.width:,} | {k} | {cell.dtype}, {cell.values}",
            f"| {ours * 1e6:.0f} | {times[peer] * 1e6:.0f} | {times[peer] / ours:.2f} | {peer} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
