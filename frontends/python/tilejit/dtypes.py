"""The types of tensors, under their names in graph text."""

from enum import StrEnum
from typing import Any, NoReturn

from .errors import BadInputError


class DType(StrEnum):
    """A type of tensor. Its name in graph text, such as "bf16", may stand for it."""

    # In the order of their codes in tilejit.h.
    f32 = "f32"
    f16 = "f16"
    bf16 = "bf16"
    i8 = "i8"
    i16 = "i16"
    i32 = "i32"
    i64 = "i64"
    u8 = "u8"
    boolean = "bool"
    # Generated: the quantized types, by ./dev generate.
    q8_0 = "q8_0"
    q4_0 = "q4_0"
    q4_k = "q4_k"
    mxfp4 = "mxfp4"
    i4 = "i4"
    e2m1 = "e2m1"
    e4m3 = "e4m3"
    e8m0 = "e8m0"
    q4_1 = "q4_1"
    q5_0 = "q5_0"
    q5_1 = "q5_1"
    q2_k = "q2_k"
    q3_k = "q3_k"
    q5_k = "q5_k"
    q6_k = "q6_k"
    iq4_nl = "iq4_nl"
    iq4_xs = "iq4_xs"
    iq2_xxs = "iq2_xxs"
    iq2_xs = "iq2_xs"
    iq2_s = "iq2_s"
    iq3_xxs = "iq3_xxs"
    iq3_s = "iq3_s"
    iq1_s = "iq1_s"
    iq1_m = "iq1_m"
    tq1_0 = "tq1_0"
    tq2_0 = "tq2_0"
    nvfp4 = "nvfp4"
    q1_0 = "q1_0"
    q2_0 = "q2_0"
    # End of generated lines.

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise BadInputError(f"{value!r} is not a type; use one of {', '.join(cls)}")


BY_CODE = dict(enumerate(DType, start=1))
CODES = {dtype: code for code, dtype in BY_CODE.items()}

# The values and the bytes in a block of each quantized type.
BLOCKS = {
    # Generated: their blocks, by ./dev generate.
    DType.q8_0: (32, 34),
    DType.q4_0: (32, 18),
    DType.q4_k: (256, 144),
    DType.mxfp4: (32, 17),
    DType.i4: (2, 1),
    DType.e2m1: (2, 1),
    DType.e4m3: (1, 1),
    DType.e8m0: (1, 1),
    DType.q4_1: (32, 20),
    DType.q5_0: (32, 22),
    DType.q5_1: (32, 24),
    DType.q2_k: (256, 84),
    DType.q3_k: (256, 110),
    DType.q5_k: (256, 176),
    DType.q6_k: (256, 210),
    DType.iq4_nl: (32, 18),
    DType.iq4_xs: (256, 136),
    DType.iq2_xxs: (256, 66),
    DType.iq2_xs: (256, 74),
    DType.iq2_s: (256, 82),
    DType.iq3_xxs: (256, 98),
    DType.iq3_s: (256, 110),
    DType.iq1_s: (256, 50),
    DType.iq1_m: (256, 56),
    DType.tq1_0: (256, 54),
    DType.tq2_0: (256, 66),
    DType.nvfp4: (64, 36),
    DType.q1_0: (128, 18),
    DType.q2_0: (64, 18),
    # End of generated lines.
}

# What NumPy, ml_dtypes and PyTorch all call them.
ARRAY_NAMES = {
    DType.f32: "float32",
    DType.f16: "float16",
    DType.bf16: "bfloat16",
    DType.i8: "int8",
    DType.i16: "int16",
    DType.i32: "int32",
    DType.i64: "int64",
    DType.u8: "uint8",
    DType.boolean: "bool",
    DType.e4m3: "float8_e4m3fn",
    DType.e8m0: "float8_e8m0fnu",
}


def stored_as(dtype: DType, shape: list[Any]) -> tuple[DType, list[Any]]:
    """The type and shape of an array that holds such a tensor. Blocks are held as their bytes."""
    if dtype in ARRAY_NAMES:
        return dtype, shape
    values, size = BLOCKS[dtype]
    return DType.u8, [*shape[:-1], shape[-1] // values * size]
