"""Random rows of weights in each format, and the values that they stand for."""

from dataclasses import dataclass
from typing import Any

import gguf
import numpy as np

Array = Any  # numpy.ndarray; the linters run without NumPy.

BLOCK_FORMATS = ("q8_0", "q4_0", "q4_k", "mxfp4")
FORMATS = ("f32", "bf16", "w8a8", *BLOCK_FORMATS)


@dataclass(frozen=True)
class Rows:
    stored: Array  # Bytes.
    values: Array  # float64.
    scales: Array | None = None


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
    if format == "f32":
        return Rows(values.view(np.uint8), values.astype(np.float64))
    if format == "bf16":
        values = round_to_bf16(values)
        halves = (values.view(np.uint32) >> 16).astype(np.uint16)
        return Rows(halves.view(np.uint8), values.astype(np.float64))

    kind = gguf.GGMLQuantizationType[format.upper()]
    if format == "q4_k":
        # The gguf package cannot encode it. Any bytes are a block, but for the two leading scales.
        blocks = random.integers(0, 256, (count, width // 256, 144), dtype=np.uint8)
        blocks[..., :4] = (np.array([1, 7.5]) * deviation / 256).astype(np.float16).view(np.uint8)
        stored = blocks.reshape(count, -1)
    else:
        stored = gguf.quantize(values, kind)
    return Rows(stored, gguf.dequantize(stored, kind).astype(np.float64))
