"""Random rows of weights in each format, and the values that they stand for."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.ggml_types import Array as Array
from benchmarks.ggml_types import GgmlType, load_ggml_types
from benchmarks.host import GGML

# Any other format is a quantized GGUF type.
PLAIN_FORMATS = ("f32", "bf16", "f16", "w8a8")


@dataclass(frozen=True)
class Rows:
    stored: Array  # Bytes.
    values: Array  # float64.
    scales: Array | None = None


@functools.cache
def gguf_types() -> dict[str, GgmlType]:
    """Call it after an adapter has loaded, so that ggml shares that adapter's OpenMP runtime."""
    return load_ggml_types(GGML)


def is_gguf(format: str) -> bool:
    return format not in PLAIN_FORMATS


def storage_type(format: str) -> str:
    return "i8" if format == "w8a8" else format


def round_to_bf16(values: Array) -> Array:
    """Toward zero, and still as float32."""
    return (values.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def random_rows(format: str, count: int, width: int, random: Any) -> Rows:
    """Rows whose matmuls with a vector of unit variance have about unit variance."""
    deviation = width**-0.5
    if format == "w8a8":
        # Codes fill the whole range: bell-shaped ones would hide a saturating sum. The scales are
        # exact in f16, so that Q8_0 can hold the same weights.
        codes = random.integers(-127, 128, (count, width), dtype=np.int8)
        scales = (random.uniform(0.5, 1.5, (count, 1)) * deviation / 73).astype(np.float16)
        scales = scales.astype(np.float32)
        return Rows(codes.view(np.uint8), codes * scales.astype(np.float64), scales)

    values = random.standard_normal((count, width), dtype=np.float32) * np.float32(deviation)
    if format in ("f32", "f16"):
        values = values.astype(np.float16) if format == "f16" else values
        return Rows(values.view(np.uint8), values.astype(np.float64))
    if format == "bf16":
        values = round_to_bf16(values)
        halves = (values.view(np.uint32) >> 16).astype(np.uint16)
        return Rows(halves.view(np.uint8), values.astype(np.float64))

    stored = gguf_types()[format].quantize(values)
    return Rows(stored, gguf_types()[format].dequantize(stored).astype(np.float64))
