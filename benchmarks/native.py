"""Builds the adapters of native/ when they are first needed, and calls them."""

import ctypes
import functools
import hashlib
import os
import subprocess
import sys
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

from benchmarks.formats import Array
from benchmarks.graphs import graph_text
from benchmarks.host import FEATURES, GGML, HELD_TO_AVX2, IK_LLAMA, LIBRARY, PEERS, ROOT
from benchmarks.layers import Batch, Layer, Tensor

SOURCES = ROOT / "benchmarks/native"
ENVIRONMENT = Path(sys.prefix)
OUR_HEADERS = (ROOT / "frontends/c/include", ROOT / "frontends/cpp/include")
COMMON_FLAGS = ["-std=c++20", "-O3", "-DNDEBUG", "-fopenmp", f"-Wl,-rpath,{ENVIRONMENT}/lib"]
COMMON_FLAGS += ["-I/usr/include/eigen3", "-DEIGEN_DONT_PARALLELIZE"]
AVX2_FLAGS = ["-march=x86-64-v3", "-mtune=native", "-DBENCH_AVX2"]

# For each adapter whose library may be absent: the folders of its headers and libraries, and those.
LIBRARIES = {
    "onednn": (ENVIRONMENT / "include", ENVIRONMENT / "lib", ("dnnl",)),
    "openblas": (ENVIRONMENT / "include", ENVIRONMENT / "lib", ("openblas",)),
    "ggml": (GGML / "include", GGML / "lib", ("ggml-base", "ggml-cpu")),
    "ik_llama": (IK_LLAMA / "ggml/include", IK_LLAMA / "build/ggml/src", ("ggml",)),
}


class ContenderError(Exception):
    pass


class DeclinedError(Exception):
    """The entrant has no such mode for these weights, which is no failure."""


class _Array(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_char_p),
        ("data", c_void_p),
        ("rank", c_int64),
        ("shape", c_int64 * 3),
        ("row_bytes", c_int64),
        ("copies", c_int64),
        ("copy_bytes", c_int64),
    )


def _describe(tensors: dict[str, Tensor]) -> ctypes.Array[_Array]:
    arrays = [
        _Array(
            name.encode(),
            tensor.type.encode(),
            tensor.copies.ctypes.data,
            len(tensor.shape),
            (c_int64 * 3)(*tensor.shape),
            tensor.copies.shape[-1] * tensor.copies.itemsize,
            len(tensor.copies),
            tensor.values.nbytes,
        )
        for name, tensor in tensors.items()
    ]
    return (_Array * len(arrays))(*arrays)


def is_installed(adapter: str) -> bool:
    if adapter == "probes":
        return "avx2" in FEATURES
    _, folder, parts = LIBRARIES.get(adapter, (ENVIRONMENT, ENVIRONMENT, ()))
    return all((folder / f"lib{part}.so").exists() for part in parts)


def _compile(sources: list[str], flags: list[str], uses_tilejit: bool) -> Path:
    """The result is named for all that goes into it, and so is built only once."""
    paths = [SOURCES / source for source in sources]
    headers = sorted(SOURCES.glob("*.h"))
    if uses_tilejit:
        headers += sorted(path for folder in OUR_HEADERS for path in folder.rglob("*.h*"))
    flags = [*COMMON_FLAGS, *(AVX2_FLAGS if HELD_TO_AVX2 else ["-march=native"]), *flags]
    digest = hashlib.sha256(" ".join(flags + FEATURES).encode())
    for path in paths + headers:
        digest.update(path.read_bytes())
    built = PEERS / f"adapters/{paths[0].stem}-{digest.hexdigest()[:16]}"
    if not built.exists():
        print(f"bench: building {sources[0]}", file=sys.stderr)
        built.parent.mkdir(parents=True, exist_ok=True)
        partial = built.with_suffix(f".{os.getpid()}")
        includes = [f"-I{folder}" for folder in (ROOT, *OUR_HEADERS)]
        subprocess.run(["c++", "-o", partial, *includes, *paths, *flags], check=True)
        partial.replace(built)
    return built


def _peer_flags(adapter: str) -> list[str]:
    if adapter not in LIBRARIES:
        return []
    headers, folder, parts = LIBRARIES[adapter]
    return [f"-I{headers}", f"-Wl,-rpath,{folder}", *(f"{folder}/lib{part}.so" for part in parts)]


def _link_by_path(library: Path) -> list[str]:
    """Flags that bind an adapter to this very file, though other builds have the same soname."""
    stub = _compile(["empty.cc"], ["-shared", "-Xlinker", f"-soname={library}"], uses_tilejit=False)
    return ["-Wl,--no-as-needed", str(stub)]


def _build(adapter: str, tilejit: Path) -> Path:
    flags = ["-shared", "-fPIC", "-fvisibility=hidden"]
    flags += _link_by_path(tilejit) if adapter == "tilejit" else _peer_flags(adapter)
    return _compile([f"{adapter}.cc", "entry_points.cc"], flags, adapter == "tilejit")


def build_call_cost() -> Path:
    flags = [*_peer_flags("onednn"), str(LIBRARY), f"-Wl,-rpath,{LIBRARY.parent}"]
    flags += ["-Wl,--allow-shlib-undefined"]  # oneDNN brings a newer C++ library of its own.
    return _compile(["call_cost.cc"], flags, uses_tilejit=True)


@functools.cache
def load(adapter: str, tilejit: Path) -> ctypes.CDLL:
    # Its own libraries come first: PyTorch's MKL has functions of the same names as OpenBLAS's.
    library = ctypes.CDLL(str(_build(adapter, tilejit)), os.RTLD_DEEPBIND)
    arrays = (POINTER(_Array), c_size_t)
    signatures = {
        "bench_version": (),
        "bench_create": (c_int64, c_char_p, c_char_p, *arrays, POINTER(c_void_p)),
        "bench_prepare": (c_void_p, *arrays, c_int, POINTER(c_int64)),
        "bench_time": (c_void_p, c_int64, c_int64, POINTER(c_double)),
        "bench_destroy": (c_void_p,),
    }
    for name, arguments in signatures.items():
        function = getattr(library, name)
        function.argtypes = arguments
        function.restype = None if name == "bench_destroy" else c_char_p
    return library


def version(adapter: str, tilejit: Path) -> str:
    return str(load(adapter, tilejit).bench_version().decode())


def _check(message: bytes | None) -> None:
    if message == b"":
        raise DeclinedError
    if message is not None:
        raise ContenderError(message.decode())


class NativeContender:
    def __init__(self, adapter: str, variant: str, layer: Layer, tilejit: Path = LIBRARY) -> None:
        self._library = load(adapter, tilejit)
        self._handle = c_void_p()
        self._weights = _describe(layer.weights)  # The adapter keeps pointers to the names.
        text = (variant.encode(), graph_text(layer).encode())
        arrays = (self._weights, len(self._weights))
        _check(self._library.bench_create(layer.case.op, *text, *arrays, byref(self._handle)))

    def close(self) -> None:
        self._library.bench_destroy(self._handle)

    def prepare(self, batch: Batch, threads: int) -> int:
        self._batch = batch
        self._arrays = _describe(batch.inputs | batch.outputs)
        workspace = c_int64()
        arrays = (self._arrays, len(self._arrays))
        _check(self._library.bench_prepare(self._handle, *arrays, threads, byref(workspace)))
        return workspace.value

    def time(self, repeats: int) -> float:
        seconds = c_double()
        _check(self._library.bench_time(self._handle, self._batch.copy, repeats, byref(seconds)))
        return seconds.value

    def outputs(self) -> dict[str, Array]:
        return {name: tensor.values for name, tensor in self._batch.outputs.items()}
