"""Random rows of weights in each format, and the values that they stand for."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.ggml_types import Array as Array
from benchmarks.ggml_types import GgmlType, load_ggml_types
from benchmarks.host import GGML
from benchmarks.scaled_formats import SCALED_FORMATS, ScaledFormat

# Any format that is not one of these or of SCALED_FORMATS is a quantized GGUF type.
PLAIN_FORMATS = ("f32", "bf16", "f16", "w8a8")


@dataclass(frozen=True)
class Rows:
    stored: Array  # Bytes.
    values: Array  # float64.
    scales: Array | None = None
    zeros: Array | None = None


@functools.cache
def gguf_types() -> dict[str, GgmlType]:
    """Call it after an adapter has loaded, so that ggml shares that adapter's OpenMP runtime."""
    return load_ggml_types(GGML)


def is_gguf(format: str) -> bool:
    return format not in PLAIN_FORMATS and format not in SCALED_FORMATS


def storage_type(format: str) -> str:
    if format in SCALED_FORMATS:
        return SCALED_FORMATS[format].codes
    return "i8" if format == "w8a8" else format


def round_to_bf16(values: Array) -> Array:
    """Toward zero, and still as float32."""
    return (values.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def _scaled_rows(format: ScaledFormat, count: int, width: int, random: Any) -> Rows:
    stored, codes = format.random_codes((count, width), random)
    block_rows, group = format.block or (1, width)
    # Any rows may come to share a block, so they all have its scales.
    drawn = random.uniform(0.5, 1.5, (count if block_rows == 1 else 1, width // group))
    scales, factors = format.rounded_scales(
        drawn.repeat(count // len(drawn), 0) / codes.std() / width**0.5
    )
    zeros = random.integers(-2, 3, scales.shape, dtype=np.int8) if format.has_zeros else None
    centred = codes if zeros is None else codes - zeros.repeat(group, 1)
    return Rows(stored, centred * factors.repeat(group, 1), scales, zeros)


def random_rows(format: str, count: int, width: int, random: Any) -> Rows:
    """Rows whose matmuls with a vector of unit variance have about unit variance."""
    if format in SCALED_FORMATS:
        return _scaled_rows(SCALED_FORMATS[format], count, width, random)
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
