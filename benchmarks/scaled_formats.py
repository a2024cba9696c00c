"""The formats of safetensors checkpoints, whose scales are tensors of their own."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks.ggml_types import Array

FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
# Those that are not negative, without NaN.
_FP8_CODES = np.arange(127)
FP8_SIZES = (_FP8_CODES % 8 / 8 + (_FP8_CODES >= 8)) * 2.0 ** (np.maximum(_FP8_CODES // 8, 1) - 7)


@dataclass(frozen=True)
class ScaledFormat:
    codes: str
    scales: str
    block: tuple[int, int] | None = None  # None for a scale in each row.
    has_zeros: bool = False
    activations: Literal["floats", "int8 rows", "int8 groups"] = "floats"

    def random_codes(self, shape: tuple[int, int], random: Any) -> tuple[Array, Array]:
        """Their bytes, and their values."""
        if self.codes == "i8":
            codes = random.integers(-127, 128, shape, dtype=np.int8)
            return codes.view(np.uint8), codes.astype(np.float64)
        if self.codes == "e4m3":
            values = random.standard_normal(shape) * 100
            codes = np.searchsorted(FP8_SIZES[:-1], np.abs(values))
            return (codes + 128 * (values < 0)).astype(np.uint8), FP8_SIZES[codes] * np.sign(values)
        codes = random.integers(0, 16, shape, dtype=np.uint8)
        values = FP4_VALUES[codes] if self.codes == "e2m1" else codes - 8.0
        return codes[:, ::2] + 16 * codes[:, 1::2], values

    def rounded_scales(self, scales: Array) -> tuple[Array, Array]:
        """As they are stored, and their values."""
        if self.scales == "e8m0":
            exponents = np.round(np.log2(scales))
            return (exponents + 127).astype(np.uint8), 2.0**exponents
        if self.scales == "e4m3":
            codes = np.searchsorted(FP8_SIZES, scales)
            return codes.astype(np.uint8), FP8_SIZES[codes]
        if self.scales == "bf16":
            bits = scales.astype(np.float32).view(np.uint32) >> 16
            return bits.astype(np.uint16), (bits << 16).view(np.float32)
        stored = scales.astype(np.float16 if self.scales == "f16" else np.float32)
        return stored, stored


SCALED_FORMATS = {
    "w4a16-32": ScaledFormat("i4", "bf16", (1, 32)),
    "gptq-128": ScaledFormat("i4", "f16", (1, 128)),
    "awq-128": ScaledFormat("i4", "f16", (1, 128), has_zeros=True),
    "w4a8": ScaledFormat("i4", "f32", activations="int8 groups"),
    "w4a8-128": ScaledFormat("i4", "bf16", (1, 128), activations="int8 groups"),
    "w8a16": ScaledFormat("i8", "f32"),
    "w8a8-rows": ScaledFormat("i8", "f32", activations="int8 rows"),
    "fp8-rows": ScaledFormat("e4m3", "f32"),
    "fp8-blocks": ScaledFormat("e4m3", "f32", (128, 128)),
    "fp4-mx": ScaledFormat("e2m1", "e8m0", (1, 32)),
    "fp4-nv": ScaledFormat("e2m1", "e4m3", (1, 16)),
}
