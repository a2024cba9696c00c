"""PyTorch, as a library of tensors."""

import os

import torch

from . import _npu
from ._arrays import Library
from ._native import OpenMp
from .dtypes import ARRAY_NAMES, DType
from .errors import RefusedError

TO_TORCH = {dtype: getattr(torch, name) for dtype, name in ARRAY_NAMES.items()}
FROM_TORCH = {theirs: ours for ours, theirs in TO_TORCH.items()}
# A subclass may hold its values elsewhere, as quantized and distributed tensors do.
PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_CPU = torch.device("cpu")


def check_usable(tensor: torch.Tensor, name: str, on_card: bool = False) -> None:
    if type(tensor) not in PLAIN:
        why = f"is a {type(tensor).__name__}; give a plain tensor"
    elif not tensor.is_cpu and not (on_card and tensor.device.type == "npu"):
        why = f"is on {tensor.device}, whose memory cannot be used; move it to the CPU"
    elif tensor.layout is not torch.strided or tensor.is_neg():
        why = "is sparse, or negated lazily; give a plain, dense tensor"
    elif tensor.dtype not in FROM_TORCH:
        why = f"is {tensor.dtype}, for which tilejit has no type; convert it"
    else:
        return
    raise RefusedError(f"'{name}' {why}")


class Torch:
    openmp = OpenMp.used_by(os.fsencode(torch._C.__file__))
    threads = staticmethod(torch.get_num_threads)
    stream = 0

    def beside(self, tensor: torch.Tensor) -> Library:
        return self if tensor.is_cpu or tensor.device.type != "npu" else Npu(tensor.device)

    def export(self, tensor: torch.Tensor, name: str, writable: bool = False) -> object:
        check_usable(tensor, name, on_card=True)
        if writable:
            torch.autograd.graph.increment_version(tensor)
        if not tensor.is_cpu:
            return _npu.view(tensor, FROM_TORCH[tensor.dtype], name)
        # Unlike __dlpack__, this takes a parameter, and runs no Python.
        return torch.utils.dlpack.to_dlpack(tensor)

    def empty(self, dtype: DType, shape: list[int]) -> torch.Tensor:
        return torch.empty(shape, dtype=TO_TORCH[dtype], device=_CPU)


class Npu(Torch):
    """With torch_npu, on one card."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    @property
    def stream(self) -> int:  # type: ignore[override]
        return _npu.current_stream(self._device)

    def empty(self, dtype: DType, shape: list[int]) -> torch.Tensor:
        return torch.empty(shape, dtype=TO_TORCH[dtype], device=self._device)


TORCH = Torch()
