"""The tensors and the streams of torch_npu."""

import importlib
import math
from typing import Any

import torch

from ._native import View
from .dtypes import CODES, DType
from .errors import RefusedError

# Values of aclFormat. The first are NCHW, NHWC, ND and NCDHW, which strides describe.
_STRIDED, _FRACTAL_NZ = (0, 1, 2, 30), 29
_FRACTAL_ROWS, _BLOCK_BYTES, _MOST_PANEL_ROWS = 16, 32, 65535


def _torch_npu() -> Any:
    return importlib.import_module("torch_npu")


def current_stream(device: torch.device | None = None) -> int:
    """Reading it also submits the ops that torch_npu's own thread still holds, so ours follow."""
    handle: int = _torch_npu().npu.current_stream(device).npu_stream
    return handle


def view(tensor: torch.Tensor, dtype: DType, name: str) -> View:
    format, strides, packing = int(_torch_npu().get_npu_format(tensor)), tensor.stride(), 0
    if format == _FRACTAL_NZ:
        rows, depth = _packing(tensor, name)
        packing, strides = rows << 16 | depth << 32, _dense_strides(tensor)
    elif format not in _STRIDED:
        raise RefusedError(f"'{name}' is in the ACL format {format}; cast it to ND or FRACTAL_NZ")
    place = tensor.data_ptr(), tensor.device.index
    return View.on_device(*place, CODES[dtype], [*tensor.shape], [*strides], name).packed(packing)


def _dense_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(math.prod(tensor.shape[axis + 1 :]) for axis in range(tensor.dim()))


def _packing(weight: torch.Tensor, name: str) -> tuple[int, int]:
    """Of a weight [.., N, K]. FRACTAL_NZ stores a matrix [R, C] as [C / block, R, block]."""
    block = _BLOCK_BYTES // weight.itemsize
    is_whole = weight.untyped_storage().nbytes() == weight.nbytes
    if weight.dim() >= 2 and weight.itemsize <= 2 and is_whole:
        *_, n, k = weight.shape
        *outer, _, _ = _dense_strides(weight)
        if weight.is_contiguous() and n % 32 == k % block == 0 and n <= _MOST_PANEL_ROWS:
            return n, block
        if weight.stride() == (*outer, 1, n) and k % _FRACTAL_ROWS == n % block == 0:
            return block, 1
    raise RefusedError(
        f"'{name}' is in FRACTAL_NZ, which is read only as a whole tensor of 8 or 16 bits, or its "
        "transpose, with no padding; cast it to ND"
    )
