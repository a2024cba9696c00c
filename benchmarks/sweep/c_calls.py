"""A graph, called and timed through the C interface."""

import ctypes
import functools
import os
from ctypes import byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import torch

from benchmarks.host import ROOT
from benchmarks.sweep.problem import TYPE_NAMES, Problem, Quantized
from tilejit.dtypes import CODES, DType

NO_FALLBACK = 1


class _Options(ctypes.Structure):
    """The start of tilejit_options."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("flags", c_uint64),
        ("target", c_char_p),
        ("cache_dir", c_char_p),
        ("cpu_isa", c_char_p),
        ("threads", c_int32),
        ("cores", c_int32),
        ("log", c_void_p),
        ("log_user", c_void_p),
    )


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("device", c_int32 * 2),
        ("flags", c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    """The timer, through which libtilejit's own functions are found too."""
    library = ctypes.CDLL(str(ROOT / "build/lib/libsweep_timer.so"))
    library.sweep_time.restype = c_double
    library.tilejit_last_error.restype = c_char_p
    return library


def _check(failed: int) -> None:
    if failed:
        raise RuntimeError(_library().tilejit_last_error().decode())


@functools.cache
def _engine(target: str, cache_dir: str) -> c_void_p:
    size, engine = ctypes.sizeof(_Options), c_void_p()
    options = _Options(size, NO_FALLBACK, target.encode(), os.fsencode(cache_dir), None, 1)
    _check(_library().tilejit_engine_create(byref(options), byref(engine)))
    return engine


def _view(given: torch.Tensor | Quantized) -> _Tensor:
    extents = c_int64 * len(given.shape)
    if isinstance(given, Quantized):
        data, name, strides = given.stored.data_ptr(), given.format, None
    else:
        data, name, strides = given.data_ptr(), TYPE_NAMES[given.dtype], extents(*given.stride())
    return _Tensor(data, CODES[DType(name)], len(given.shape), extents(*given.shape), strides)


class CFunction:
    def __init__(
        self, problem: Problem, outputs: list[torch.Tensor], target: str, cache_dir: str
    ) -> None:
        self.outputs = outputs
        views = [_view(tensor) for tensor in (*problem.inputs.values(), *outputs)]
        self._tensors = (_Tensor * len(views))(*views)
        self._counts = (c_size_t(len(problem.inputs)), c_size_t(len(outputs)))
        self._function, graph = c_void_p(), c_void_p()
        library, text = _library(), problem.graph().encode()
        _check(library.tilejit_graph_parse(text, c_size_t(len(text)), None, byref(graph)))
        engine = _engine(target, cache_dir)
        status = library.tilejit_function_create(engine, graph, byref(self._function))
        library.tilejit_graph_destroy(graph)
        _check(status)

    def close(self) -> None:
        _library().tilejit_function_destroy(self._function)

    def time(self, repeats: int) -> float:
        arguments = (self._function, self._tensors, *self._counts, c_int64(repeats))
        seconds = float(_library().sweep_time(*arguments))
        _check(seconds < 0)
        return seconds
