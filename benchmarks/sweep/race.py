"""Checks and times everyone in one cell."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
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


def _as_tensor(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else torch.from_numpy(result.copy("K"))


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
    for got, wanted in zip(map(_as_tensor, _listed(results)), expected, strict=False):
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
        types = {tensor.dtype for tensor in tensors}
        arrays = [] if torch.bfloat16 in types else [tensor.numpy() for tensor in tensors]
        peers = {f"PyTorch {i}": partial(way, *tensors) for i, way in enumerate(problem.pytorch)}
        if arrays:
            peers |= {f"NumPy {i}": partial(way, *arrays) for i, way in enumerate(problem.numpy)}
        for name, call in peers.items():
            results = call()
            # In 16 bits, a peer may round at each step and break ties as it likes.
            if types.isdisjoint({torch.float16, torch.bfloat16}):
                _check(name, results, expected[:1], problem.tolerance)
        timers = {name: _timer(call) for name, call in peers.items()}

        # A peer chooses the order of its results in memory, so ours take the fastest one's.
        fastest = min(peers, key=lambda name: timers[name](1), default=None)
        models = [_as_tensor(it) for it in _listed(peers[fastest]())] if fastest else expected
        function = tj.Function(problem.graph(), self._engine)
        output_types = [TYPES[each.dtype] for each in function.infer(*tensors)]
        for name, target in ((THROUGH_C, "cpu"), ("the fallback", "eigen")):
            outputs = [
                torch.empty_like(model, dtype=dtype)
                for model, dtype in zip(models, output_types, strict=True)
            ]
            through_c = CFunction(problem, outputs, target, self._cache_dir)
            stack.callback(through_c.close)
            through_c.time(1)
            _check(name, outputs, expected, problem.tolerance)
            timers[name] = through_c.time

        uses_numpy = bool(arrays) and torch.bfloat16 not in output_types
        ours = _through_python(function, arrays if uses_numpy else tensors, outputs, uses_numpy)
        _check(THROUGH_PYTHON, ours(), expected, problem.tolerance)
        return timers | {THROUGH_PYTHON: _timer(ours)}


def _through_python(
    function: tj.Function, inputs: list[Any], models: list[torch.Tensor], uses_numpy: bool
) -> Callable[[], Any]:
    """A call that makes new outputs, as the peers' calls do, in the order of `models`."""
    if all(model.is_contiguous() for model in models):
        return partial(function, *inputs)
    like = [model.numpy() for model in models] if uses_numpy else models
    empty_like = np.empty_like if uses_numpy else torch.empty_like
    return lambda: function(*inputs, out=[empty_like(model) for model in like])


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
