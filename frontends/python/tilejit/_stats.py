"""Totals over every function of the process."""

import os
import threading
import weakref
from typing import TypedDict, cast

from . import _native


class Stats(TypedDict):
    """See tilejit_counters in tilejit.h."""

    calls: int
    launches: int
    compiles: int
    cache_hits: int
    fallbacks: int
    failures: int
    misses: int
    cycles: int
    compile_ms: float
    load_ms: float
    run_ms: float


class Counters(Stats):
    target: str
    fallback_reason: str


_lock = threading.RLock()  # A collection may retire a function while this thread holds it.
# Or a child could inherit it from a thread that it does not have.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_live: set[_native.Function] = set()
_retired = dict.fromkeys(Stats.__annotations__, 0)


def count_in(owner: object, function: _native.Function) -> None:
    _live.add(function)
    weakref.finalize(owner, _retire, function)


def _retire(function: _native.Function) -> None:
    with _lock:
        counters = function.counters()
        _live.remove(function)
        for name in _retired:
            _retired[name] += counters[name]


def stats() -> Stats:
    """Totals over all the functions that this process has made, on any engine."""
    with _lock:
        totals = _retired.copy()
        for function in _live.copy():
            counters = function.counters()
            for name in totals:
                totals[name] += counters[name]
    return cast(Stats, totals)
