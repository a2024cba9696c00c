"""Small GGUF files, written byte by byte from the format's description."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ALIGNMENT = 32
STRING, ARRAY = 8, 9
NUMBER_TYPES = "u1 i1 u2 i2 u4 i4 f4 ? - - u8 i8 f8".split()  # noqa: SIM905
GGML_TYPES = {"f32": 0, "f16": 1, "q8_0": 8, "i8": 24, "nvfp4": 40}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Tensor:
    dtype: str
    values: Any  # In float64, as the data decodes.
    data: bytes


def plain(values: Any, dtype: str = "f32") -> Tensor:
    stored = np.asarray(values).astype({"f32": "<f4", "f16": "<f2", "i8": "i1"}[dtype])
    return Tensor(dtype, stored.astype(np.float64), stored.tobytes())


def random_weight(rng: Any, shape: tuple[int, ...], dtype: str = "f32") -> Tensor:
    """Return a weight whose values are of the order of 1/8, or of 4 for NVFP4."""
    count = int(np.prod(shape))
    if dtype == "q8_0":
        scales = rng.uniform(1e-3, 2e-3, (count // 32, 1)).astype("<f2")
        codes = rng.integers(-127, 128, (count // 32, 32), dtype="i1")
        values = codes * scales.astype(np.float64)
        blocks = np.hstack([scales.view("u1"), codes.view("u1")])
    elif dtype == "nvfp4":
        mantissas = rng.integers(0, 8, (count // 64, 4), dtype="u1")
        codes = rng.integers(0, 16, (count // 64, 4, 2, 8), dtype="u1")
        values = E2M1[codes] * (1 + mantissas[..., None, None] / 8)
        pairs = (codes[:, :, 0] | codes[:, :, 1] << 4).reshape(-1, 32)
        blocks = np.hstack([7 << 3 | mantissas, pairs])  # E4M3's exponent has a bias of 7.
    else:
        return plain(rng.normal(0, 1 / 8, shape), dtype)
    return Tensor(dtype, values.reshape(shape), blocks.tobytes())


def encode_string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def encode_value(value: Any) -> tuple[int, bytes]:
    """Return the type and the bytes. Python's numbers take the types that llama.cpp writes."""
    if isinstance(value, str):
        return STRING, encode_string(value)
    if isinstance(value, list):
        items = [encode_value(item) for item in value]
        return ARRAY, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
    number = np.asarray(value, {int: "u4", float: "f4"}.get(type(value)))
    return NUMBER_TYPES.index(number.dtype.str[1:].replace("b1", "?")), number.tobytes()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def write_gguf(path: Path, keys: dict[str, Any], tensors: dict[str, Tensor]) -> Path:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for key, value in keys.items():
        kind, encoded = encode_value(value)
        header += encode_string(key) + struct.pack("<I", kind) + encoded
    data = b""
    for name, tensor in tensors.items():
        sizes = tensor.values.shape[::-1]
        header += encode_string(name) + struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes)
        header += struct.pack("<IQ", GGML_TYPES[tensor.dtype], len(data))
        data += padded(tensor.data)
    path.write_bytes(padded(header) + data)
    return path
