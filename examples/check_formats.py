#!/usr/bin/env python3
"""Check the decoding of every quantized type against gguf and ml_dtypes.

Those packages write the files and decode the weights. The tool multiplies each weight by an
identity matrix, on each target, and must give the very same numbers. The codes are random bytes,
so they include those that no encoder would choose.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

Array = Any  # numpy.ndarray; the linters run without NumPy.

ROWS, DEPTH = 200, 512
# For each GGUF type, the bytes at the start of a block that are f16 scales.
HALF_BYTES = {"q8_0": 2, "q4_0": 2, "q4_k": 4, "mxfp4": 0}


@dataclass(frozen=True)
class Weight:
    type: str
    values: Array
    scale: str = ""  # The type and shape of its separate scales.
    block: str = ""


def write_gguf(folder: Path, random: Any) -> list[Weight]:
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", split_max_tensors=2)
    writer.add_token_list(["metadata", "to", "pass", "over"])
    weights = []
    for name, half_bytes in HALF_BYTES.items():
        kind = gguf.GGMLQuantizationType[name.upper()]
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (ROWS, DEPTH // block_values, block_bytes), np.uint8)
        blocks[..., 1:half_bytes:2] &= 0xFB  # Finite.
        if name == "mxfp4":
            blocks[..., 0] %= 253  # Likewise, when multiplied by 6.
        stored = blocks.reshape(ROWS, -1)
        writer.add_tensor(f"w_{name}", stored, raw_dtype=kind)
        weights.append(Weight(name, gguf.dequantize(stored, kind)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return weights


def write_safetensors(folder: Path, random: Any) -> list[Weight]:
    def spread(scales: Array, rows: int, values: int) -> Array:
        return scales.astype(np.float32).repeat(rows, 0).repeat(values, 1)[:ROWS]

    pairs = random.integers(0, 256, (ROWS, DEPTH // 2), np.uint8)
    nibbles = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(ROWS, DEPTH)
    exponents = random.integers(0, 253, (ROWS, DEPTH // 32), np.uint8)
    group_scales = random.normal(size=(ROWS, DEPTH // 128)).astype(np.float16)
    fp8 = random.integers(0, 256, (ROWS, DEPTH), np.uint8).view(ml_dtypes.float8_e4m3fn)
    fp8[np.isnan(fp8)] = 0
    block_scales = random.normal(size=(-(-ROWS // 128), DEPTH // 128)).astype(np.float32)
    tensors = {
        "x": np.eye(DEPTH, dtype=np.float32),
        "w_e2m1": pairs.reshape(ROWS, -1, 16),
        "s_e2m1": exponents,
        "w_i4": pairs.view(np.int32),
        "s_i4": group_scales,
        "w_e4m3": fp8,
        "s_e4m3": block_scales,
    }
    save_file(tensors, folder / "model.safetensors")

    e2m1 = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    e2m1 *= spread(exponents.view(ml_dtypes.float8_e8m0fnu), 1, 32)
    i4 = (nibbles.astype(np.float32) - 8) * spread(group_scales, 1, 128)
    e4m3 = fp8.astype(np.float32) * spread(block_scales, 128, 128)
    return [
        Weight("e2m1", e2m1, f"e8m0{list(exponents.shape)}", "[1, 32]"),
        Weight("i4", i4, f"f16{list(group_scales.shape)}", "[1, 128]"),
        Weight("e4m3", e4m3, f"f32{list(block_scales.shape)}", "[128, 128]"),
    ]


def graph_text(weights: list[Weight]) -> str:
    lines = [f"input x: f32[{DEPTH}, {DEPTH}]"]
    for weight in weights:
        name = weight.type
        lines.append(f"weight w_{name}: {name}[{ROWS}, {DEPTH}]")
        if weight.scale:
            lines.append(f"weight s_{name}: {weight.scale}")
        scales = f", w_scale=s_{name}, block={weight.block}" if weight.scale else ""
        lines.append(f"output y_{name} = linear(x, w_{name}{scales})")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", type=Path, required=True, help="the tilejit program")
    tool = parser.parse_args().tool.absolute()
    random = np.random.default_rng(1)
    failed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights = write_gguf(folder, random) + write_safetensors(folder, random)
        (folder / "graph.tj").write_text(graph_text(weights))
        for target in ("eigen", "cpu"):
            command = [str(tool), "run", "graph.tj", f"--target={target}", "--out=y"]
            command += ["--in=model-00001-of-00002.gguf", "--in=model.safetensors"]
            command += ["--fallback=never", "--no-cache"]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            outputs = load_file(folder / "y")
            for weight in weights:
                wrong = np.count_nonzero(weight.values != outputs[f"y_{weight.type}"].T)
                print(f"{target:6}{weight.type:6}{wrong} of {weight.values.size} values differ")
                failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
