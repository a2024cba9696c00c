"""Checks and times everyone in one cell."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import tilejit as tj
from benchmarks.sweep.c_calls import CFunction
from benchmarks.sweep.problem import TYPES, Problem, Quantized

THROUGH_C, THROUGH_PYTHON = "C", "Python"
# As a share of a result's largest value. Other types must be exact.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2**-10, torch.bfloat16: 2**-7}
TURN_SECONDS = 0.0005

Timer = Callable[[int], float]  # Gives the seconds for each of so many calls.


class WrongResultError(Exception):
    pass


class Times(NamedTuple):
    """The best time of a call, in seconds."""

    c: float
    python: float
    peer: float
    peer_name: str


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def _timer(call: Callable[[], Any]) -> Timer:
    def run(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats

    return run


def _expected(problem: Problem) -> list[torch.Tensor]:
    inputs = [it.decoded if isinstance(it, Quantized) else it for it in problem.inputs.values()]
    widened = [it.double() if it.is_floating_point() else it for it in inputs]
    return _listed((problem.reference or problem.pytorch[0])(*widened))


def _check(name: str, results: Any, expected: list[torch.Tensor], slack: float) -> None:
    for got, wanted in zip(_listed(results), expected, strict=False):
        got = got if isinstance(got, torch.Tensor) else torch.from_numpy(got.copy("K"))
        if got.shape != wanted.shape:
            raise WrongResultError(f"{name} gives {list(got.shape)}, not {list(wanted.shape)}")
        wanted = wanted.to(torch.float32 if got.is_floating_point() else got.dtype)
        tolerance = TOLERANCES.get(got.dtype, 0) + slack
        if torch.equal(got, wanted):
            continue
        error = float((got.float() - wanted).abs_().max() / wanted.float().abs().max())
        if not (tolerance > 0 and error <= tolerance):
            raise WrongResultError(f"{name} is off by {error:.2g} of the largest value")


class Race:
    def __init__(self, cache_dir: str) -> None:
        self._cache_dir = cache_dir  # Through it, the two interfaces share one compile.
        self._engine = tj.Engine(threads=1, fallback=False, cache_dir=cache_dir)

    def run(self, problem: Problem, seconds: float, is_behind: Callable[[Times], bool]) -> Times:
        """A cell that is behind runs on, so that a disturbance is not taken for a cliff."""
        with contextlib.ExitStack() as stack:
            timers = self._enter(problem, stack)
            best = {name: timer(1) for name, timer in timers.items()}
            times = _take_turns(timers, best, seconds)
            return _take_turns(timers, best, 3 * seconds) if is_behind(times) else times

    def _enter(self, problem: Problem, stack: contextlib.ExitStack) -> dict[str, Timer]:
        """Calls everyone once, and checks the results."""
        expected = _expected(problem)
        tensors = [it.stored if isinstance(it, Quantized) else it for it in problem.inputs.values()]
        peers = {f"PyTorch {i}": partial(way, *tensors) for i, way in enumerate(problem.pytorch)}
        if all(tensor.dtype != torch.bfloat16 for tensor in tensors):
            arrays = [tensor.numpy() for tensor in tensors]
            peers |= {f"NumPy {i}": partial(way, *arrays) for i, way in enumerate(problem.numpy)}
        # A peer may round at each step, and break ties as it likes. It races all the same.
        is_narrow = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)
        for name, call in peers.items():
            results = call()
            if not is_narrow:
                _check(name, results, expected[:1], problem.tolerance)
        timers = {name: _timer(call) for name, call in peers.items()}

        function = tj.Function(problem.graph(), self._engine)
        types = [TYPES[each.dtype] for each in function.infer(*tensors)]

        def outputs() -> list[torch.Tensor]:
            """In the order of PyTorch's, which for an elementwise op is that of its inputs."""
            return [torch.empty_like(it, dtype=to) for it, to in zip(expected, types, strict=True)]

        for name, target in ((THROUGH_C, "cpu"), ("the fallback", "eigen")):
            through_c = CFunction(problem, outputs(), target, self._cache_dir)
            stack.callback(through_c.close)
            through_c.time(1)
            _check(name, through_c.outputs, expected, problem.tolerance)
            timers[name] = through_c.time
        in_order = all(it.is_contiguous() for it in outputs())

        def ours() -> Any:
            return function(*tensors, out=None if in_order else outputs())

        _check(THROUGH_PYTHON, ours(), expected, problem.tolerance)
        return timers | {THROUGH_PYTHON: _timer(ours)}


def _take_turns(timers: dict[str, Timer], best: dict[str, float], seconds: float) -> Times:
    """Lowers `best`. A peer that is far behind another one sits out."""
    peers = [name for name in timers if name not in (THROUGH_C, THROUGH_PYTHON)]
    deadline = time.monotonic() + seconds
    while True:
        for name, timer in timers.items():
            if name in peers and best[name] > 3 * min(best[peer] for peer in peers):
                continue
            repeats = math.ceil(TURN_SECONDS / best[name])
            # The first of the two brings the entrant's own memory back into the caches.
            best[name] = min(best[name], timer(1), timer(repeats))
        if time.monotonic() > deadline:
            peer = min(peers, key=best.__getitem__)
            return Times(best[THROUGH_C], best[THROUGH_PYTHON], best[peer], peer.rstrip(" 012345"))
