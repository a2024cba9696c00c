"""Files with a weight of each quantized type, and the values that other libraries decode."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.ggml_types import Array, GgmlType

DEPTH = 768  # An odd number of the largest blocks.
# The rows of a GGUF weight: from ggml's quantizer; random blocks whose values are finite; and any
# bytes. The random ones have codes that no quantizer would choose, and reach every entry of a grid.
QUANTIZED_ROWS, FINITE_ROWS, ARBITRARY_ROWS = 72, 256, 64
ROWS = QUANTIZED_ROWS + FINITE_ROWS + ARBITRARY_ROWS


@dataclass(frozen=True)
class Scales:
    type: str
    values: Array
    block: tuple[int, int]

    def spread(self) -> Array:
        """One for each value of the weight."""
        return self.values.repeat(self.block[0], 0).repeat(self.block[1], 1)[:ROWS]


@dataclass(frozen=True)
class Sample:
    """The file holds the weight as w_TYPE, and any separate scales as s_TYPE."""

    type: str
    file: Path
    values: Array  # Before any separate scales.
    source: str  # Who decoded them.
    scales: Scales | None = None


def _decoder(name: str, type: GgmlType) -> tuple[str, Callable[[Array], Array]]:
    try:
        kind = gguf.GGMLQuantizationType[name.upper()]
        gguf.dequantize(np.zeros((1, type.block_bytes), np.uint8), kind)
    except (KeyError, NotImplementedError):
        return "ggml", type.dequantize
    return "gguf", lambda stored: gguf.dequantize(stored, kind)


def _gguf_rows(type: GgmlType, random: Any) -> Array:
    # Heavy tails, at sizes from subnormal scales to large ones; and the rows that have no range.
    values = random.standard_t(4, (QUANTIZED_ROWS, DEPTH))
    values *= np.geomspace(1e-6, 10, QUANTIZED_ROWS)[:, None]
    values[0], values[1] = 0, 0.5

    def random_blocks(rows: int) -> Array:
        count = rows * DEPTH // type.block_values
        return random.integers(0, 256, (count, type.block_bytes), np.uint8)

    candidates = random_blocks(2 * FINITE_ROWS)
    finite = candidates[np.isfinite(type.dequantize(candidates)).all(axis=1)]
    finite = finite[: len(candidates) // 2].reshape(FINITE_ROWS, -1)
    arbitrary = random_blocks(ARBITRARY_ROWS).reshape(ARBITRARY_ROWS, -1)
    arbitrary[0], arbitrary[1] = 0, 255
    return np.concatenate([type.quantize(values), finite, arbitrary])


def write_gguf(folder: Path, types: dict[str, GgmlType], random: Any) -> list[Sample]:
    """As one model in several parts."""
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", split_max_tensors=2)
    writer.add_token_list(["metadata", "to", "pass", "over"])
    decoded = {}
    for name, type in types.items():
        stored = _gguf_rows(type, random)
        # Given signed bytes and a shape, the writer takes a type that it does not know.
        writer.add_tensor(f"w_{name}", stored.view(np.int8), (ROWS, DEPTH), raw_dtype=type.id)
        source, decode = _decoder(name, type)
        decoded[name] = (decode(stored), source)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    first_part = min(folder.glob("model*.gguf"), default=folder)
    return [Sample(name, first_part, *each) for name, each in decoded.items()]


def write_safetensors(folder: Path, random: Any) -> list[Sample]:
    """The types whose scales are separate, stored as checkpoints store them."""
    pairs = random.integers(0, 256, (ROWS, DEPTH // 2), np.uint8)
    nibbles = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(ROWS, DEPTH)
    exponents = random.integers(0, 253, (ROWS, DEPTH // 32), np.uint8)  # Finite, even times 6.
    group_scales = random.normal(size=(ROWS, DEPTH // 128)).astype(np.float16)
    fp8 = random.integers(0, 256, (ROWS, DEPTH), np.uint8).view(ml_dtypes.float8_e4m3fn)
    without_nan = fp8[:-ARBITRARY_ROWS]
    without_nan[np.isnan(without_nan)] = 0
    block_scales = random.normal(size=(-(-ROWS // 128), DEPTH // 128)).astype(np.float32)
    tensors = {
        "w_e2m1": pairs.reshape(ROWS, -1, 16),
        "s_e2m1": exponents,
        "w_i4": pairs.view(np.int32),
        "s_i4": group_scales,
        "w_e4m3": fp8,
        "s_e4m3": block_scales,
    }
    file = folder / "model.safetensors"
    save_file(tensors, file)

    # Its levels are integers in tilejit, as in ggml, so the code of -0 decodes to 0.
    e2m1 = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32) + 0
    e8m0 = exponents.view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    i4 = nibbles.astype(np.float32) - 8
    e4m3 = fp8.astype(np.float32)
    return [
        Sample("e2m1", file, e2m1, "ml_dtypes", Scales("e8m0", e8m0, (1, 32))),
        Sample("i4", file, i4, "its definition", Scales("f16", group_scales, (1, 128))),
        Sample("e4m3", file, e4m3, "ml_dtypes", Scales("f32", block_scales, (128, 128))),
    ]
