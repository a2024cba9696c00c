"""A `torch_npu` for the stand-in runtime. Importing it gives this process a device "npu"."""

import ctypes
import math
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

ND, FRACTAL_NZ = 2, 29
TO_DEVICE, TO_HOST = 1, 2
EXTENSION_DEVICE = 12  # Of DLPack, which PyTorch takes as its one renamed back end.

acl = ctypes.CDLL(str(Path(os.environ["ASCEND_HOME_PATH"], "lib64/libacl_rt.so")))
formats: dict[int, int] = {}


def call(function: str, *arguments: Any) -> None:
    words = [ctypes.c_void_p(it) if isinstance(it, int) else it for it in arguments]
    assert getattr(acl, function)(*words) == 0, function


def made_by(function: str, *before: Any, after: tuple[int, ...] = ()) -> int:
    handle = ctypes.c_void_p()
    call(function, *before, ctypes.byref(handle), *after)
    assert handle.value
    return handle.value


def empty(shape: Any, *, dtype: torch.dtype, transposed: bool = False, **_: Any) -> torch.Tensor:
    size = math.prod(shape) * dtype.itemsize
    memory = (ctypes.c_char * size).from_address(made_by("aclrtMalloc", after=(size, 0)))
    array = np.frombuffer(memory, str(dtype).removeprefix("torch.")).reshape(shape)
    capsule = (array.mT if transposed else array).__dlpack__()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    described = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(described + 8).value = EXTENSION_DEVICE
    return torch.from_dlpack(capsule)


def upload(to: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    call("aclrtMemcpy", to.data_ptr(), to.nbytes, values.data_ptr(), values.nbytes, TO_DEVICE)
    return to


def on_card(values: torch.Tensor, format: int = ND, transposed: bool = False) -> torch.Tensor:
    """With `transposed`, the result is the view `.mT` of that tensor."""
    tensor = empty(values.shape, dtype=values.dtype, transposed=transposed)
    formats[tensor.data_ptr()] = format
    if format == FRACTAL_NZ:
        fractals = values.unflatten(-1, (-1, 32 // values.itemsize)).unflatten(-3, (-1, 16))
        values = fractals.movedim(-2, -4)
    return upload(tensor, values.contiguous())


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    values = torch.empty(tensor.shape, dtype=tensor.dtype)
    call("aclrtSynchronizeStreamWithTimeout", stream, 1000)
    call("aclrtMemcpy", values.data_ptr(), values.nbytes, tensor.data_ptr(), tensor.nbytes, TO_HOST)
    return values


torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu")
_library = torch.library.Library("aten", "IMPL")
_library.impl("empty.memory_format", empty, "PrivateUse1")
call("aclInit", None)
call("aclrtSetDevice", 0)
stream = made_by("aclrtCreateStream")
sys.modules["torch_npu"] = SimpleNamespace(  # type: ignore[assignment]
    get_npu_format=lambda tensor: formats.get(tensor.data_ptr(), ND),
    npu=SimpleNamespace(current_stream=lambda device: SimpleNamespace(npu_stream=stream)),
)
