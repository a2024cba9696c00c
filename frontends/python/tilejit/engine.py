"""Engines: a target, with the threads, workspaces and kernels that its functions share."""

import os
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from . import _native
from .errors import BadInputError

# In the order of their codes in tilejit.h.
OnMiss: TypeAlias = Literal["compile", "warn", "background", "frozen"]


class Engine:
    """The options are those of tilejit_options. Messages go to the logger "tilejit".

    Calls on PyTorch's tensors run on PyTorch's threads, whatever `threads` is, except in a forked
    process.
    """

    def __init__(
        self,
        target: str = "cpu",
        *,
        fallback: bool = True,
        threads: int = 0,
        cores: int = 0,
        cpu_isa: str | None = None,
        batch_invariant: bool = False,
        tune: bool = False,
        on_miss: OnMiss = "compile",
        disk_cache: bool = True,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_layers: Sequence[str | os.PathLike[str]] | str = (),
        cache_max_bytes: int = 0,
        max_loaded: int = 0,
        record: bool = False,
        trace_events: int = 0,
        perf_map: bool = False,
        device_timeout_ms: int = 0,
        failure_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        layers = [cache_layers] if isinstance(cache_layers, str) else cache_layers
        self._native = _native.Engine(
            target=c_string(target),
            no_fallback=not fallback,
            threads=threads,
            cores=cores,
            cpu_isa=c_string(cpu_isa),
            batch_invariant=bool(batch_invariant),
            tune=bool(tune),
            on_miss=_code_of(on_miss),
            no_disk_cache=not disk_cache,
            cache_dir=c_string(cache_dir),
            cache_layers=b":".join(map(c_string, layers)),
            cache_max_bytes=cache_max_bytes,
            max_loaded=max_loaded,
            record=bool(record),
            trace_events=trace_events,
            perf_map=bool(perf_map),
            device_timeout_ms=device_timeout_ms,
            failure_dir=c_string(failure_dir),
        )
        self._target, self._on_miss = target, on_miss

    @property
    def target(self) -> str:
        """The target that was asked for. A function's counters say which one ran."""
        return self._target

    @property
    def on_miss(self) -> OnMiss:
        """What a call does when its code is neither in memory nor on disk."""
        return self._on_miss

    def set_on_miss(self, on_miss: OnMiss) -> None:
        """Say what a call does when its code is neither in memory nor on disk."""
        self._native.set_on_miss(_code_of(on_miss))
        self._on_miss = on_miss

    def warm(self, warm_list: str) -> dict[str, int]:
        """Compile or load the code for the text of a warm-up list, and count what that took."""
        return self._native.warm(warm_list.encode())

    def wait(self) -> None:
        """Wait for the calls on torch_npu's current stream, and raise their first failure."""
        from ._npu import current_stream

        self._native.wait(current_stream())

    def recorded(self) -> str:
        """A warm-up list of all that has been called so far. Needs `record`."""
        return self._native.recorded()

    def metrics(self) -> str:
        """The counters, in Prometheus's text format."""
        return self._native.metrics()

    def trace(self) -> str:
        """The latest calls, kernels and compiles, as JSON for Perfetto. Needs `trace_events`."""
        return self._native.trace()


def c_string(text: str | os.PathLike[str] | None) -> bytes:
    encoded = os.fsencode(text or "")
    if 0 in encoded:
        raise BadInputError(f"{text!r} has a zero byte in it; leave that out")
    return encoded


def _code_of(on_miss: OnMiss) -> int:
    choices = get_args(OnMiss)
    if on_miss not in choices:
        raise BadInputError(f"on_miss is {on_miss!r}; use one of {', '.join(choices)}")
    return choices.index(on_miss)


_default: Engine | None = None


def default_engine() -> Engine:
    """The engine of PyTorch's op, of transformers, and of each Function that is given none."""
    global _default
    if _default is None:
        _default = Engine()
    return _default


def set_default_engine(engine: Engine) -> None:
    """Replace the default engine. A Function keeps the one that it was made with."""
    global _default
    _default = engine
