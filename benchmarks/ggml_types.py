"""ggml's quantized types, quantizers and decoders, as its library describes them."""

import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = Any  # numpy.ndarray; the linters run without NumPy.


class _Traits(ctypes.Structure):
    """The start of struct ggml_type_traits."""

    _fields_ = (
        ("type_name", c_char_p),
        ("blck_size", c_int64),
        ("blck_size_interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


@dataclass(frozen=True)
class GgmlType:
    library: ctypes.CDLL
    id: int  # As GGUF files store it.
    traits: _Traits

    @property
    def block_values(self) -> int:
        return int(self.traits.blck_size)

    @property
    def block_bytes(self) -> int:
        return int(self.traits.type_size)

    def quantize(self, values: Array) -> Array:
        """Rows of floats as rows of bytes."""
        values = np.ascontiguousarray(values, np.float32)
        rows, width = values.shape
        stored = np.empty((rows, width // self.block_values * self.block_bytes), np.uint8)
        importance = np.ones(width, np.float32)
        needs_importance = self.library.ggml_quantize_requires_imatrix(self.id)
        arrays = (values.ctypes.data, stored.ctypes.data)
        self.library.ggml_quantize_chunk(
            self.id, *arrays, 0, rows, width, importance.ctypes.data if needs_importance else None
        )
        return stored

    def dequantize(self, stored: Array) -> Array:
        """Rows of bytes as rows of float32."""
        stored = np.ascontiguousarray(stored)
        width = stored.shape[1] // self.block_bytes * self.block_values
        values = np.empty((len(stored), width), np.float32)
        self.traits.to_float(stored.ctypes.data, values.ctypes.data, values.size)
        return values


def load_ggml_types(prefix: Path) -> dict[str, GgmlType]:
    """The quantized weight types of the ggml installed in `prefix`, by their lower-case names."""
    return read_ggml_types(prefix / "lib/libggml-base.so", prefix / "include/ggml.h")


def read_ggml_types(library_file: Path, header: Path) -> dict[str, GgmlType]:
    library = ctypes.CDLL(str(library_file))
    library.ggml_get_type_traits.restype = POINTER(_Traits)
    library.ggml_quantize_requires_imatrix.restype = c_bool
    library.ggml_quantize_chunk.argtypes = (c_int, *[c_void_p] * 2, *[c_int64] * 3, c_void_p)
    # ggml aborts on an id past its last, and only its header says which that is.
    count = re.search(r"GGML_TYPE_COUNT *= *(\d+)", header.read_text())
    assert count is not None
    traits = {id: library.ggml_get_type_traits(id).contents for id in range(int(count[1]))}
    # The types that have no decoder are for activations.
    return {
        each.type_name.decode().lower(): GgmlType(library, id, each)
        for id, each in traits.items()
        if each.is_quantized and each.to_float
    }
