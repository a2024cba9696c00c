"""Views of the caller's tensors, and new ones of the same library."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ._native import OpenMp, View, repack
from .dtypes import ARRAY_NAMES, BLOCKS, BY_CODE, CODES, DType
from .errors import BadInputError, RefusedError


@dataclass(frozen=True)
class Packed:
    """A weight from Function.pack. The values of `storage` are in a kernel's order."""

    storage: Any
    packing: int


class Library(Protocol):
    """A library of tensors."""

    @property
    def openmp(self) -> OpenMp | None:
        """The runtime whose threads run the calls on its tensors, if not the engine's own."""

    @property
    def stream(self) -> int:
        """The aclrtStream of the calls on its tensors, or 0."""

    def threads(self) -> int: ...

    def beside(self, tensor: Any) -> "Library":
        """The library on that tensor's device."""

    def export(self, tensor: Any, name: str, writable: bool = False) -> object:
        """Something that View.of takes."""

    def empty(self, dtype: DType, shape: list[int]) -> Any: ...


class NumPy:
    """NumPy, and any other library that speaks DLPack."""

    openmp = None
    stream = 0
    # NumPy's DLPack leaves out the types of ml_dtypes.
    _EXTENDED = (DType.bf16, DType.e4m3, DType.e8m0)

    def threads(self) -> int:
        return 0

    def beside(self, tensor: Any) -> Library:
        return self

    def export(self, tensor: Any, name: str, writable: bool = False) -> object:
        if isinstance(tensor, np.ndarray):
            for dtype in self._EXTENDED if tensor.dtype.kind == "V" else ():
                if tensor.dtype.name == ARRAY_NAMES[dtype]:
                    bits = View.of(tensor.view(f"i{tensor.itemsize}"), name, writable)
                    return bits.as_type(CODES[dtype], 1, 1, name)
        elif hasattr(tensor, "__dlpack__"):
            # Only a versioned capsule says if it is a copy, or padded. Failing that, any will do.
            with suppress(Exception):
                return tensor.__dlpack__(max_version=(1, 1))
        return tensor

    def empty(self, dtype: DType, shape: list[int]) -> Any:
        if dtype in self._EXTENDED:
            try:
                import ml_dtypes  # noqa: F401  It teaches NumPy their names.
            except ImportError:
                raise RefusedError(
                    f"NumPy has no {dtype} of its own; install ml_dtypes, or cast the output to f32"
                ) from None
        return np.empty(shape, ARRAY_NAMES[dtype])


NUMPY = NumPy()


# The commonest types, which a call then finds in one step.
_LIBRARY_OF_TYPE: dict[type, Library] = {np.ndarray: NUMPY}


def library_of(tensor: Any) -> Library:
    if library := _LIBRARY_OF_TYPE.get(type(tensor)):
        return library.beside(tensor)
    if isinstance(tensor, Packed):
        return library_of(tensor.storage)
    if isinstance(tensor, list | tuple) and tensor:
        return library_of(tensor[0])
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        from ._tensors import PLAIN, TORCH

        _LIBRARY_OF_TYPE.update(dict.fromkeys(PLAIN, TORCH))
        return TORCH.beside(tensor)
    return NUMPY


def export(tensor: Any, name: str, declared: DType | None = None, writable: bool = False) -> object:
    """Something that the extension can view. Where a quantized type is declared, bytes are that."""
    if library := _LIBRARY_OF_TYPE.get(type(tensor)):
        exported = library.export(tensor, name, writable)
    elif tensor is None:
        raise BadInputError(f"'{name}' is None; give an array or a tensor")
    elif isinstance(tensor, Packed):
        return view(tensor.storage, name, declared, writable).packed(tensor.packing)
    elif isinstance(tensor, list | tuple) and not writable:
        return View.stack([export(item, name, declared) for item in tensor], name)
    else:
        exported = library_of(tensor).export(tensor, name, writable)
    if declared not in BLOCKS:
        return exported
    stored = View.of(exported, name, writable)
    if BY_CODE[stored.dtype] is not DType.u8:
        return stored
    return stored.as_type(CODES[declared], *BLOCKS[declared], name)


def view(tensor: Any, name: str, declared: DType | None = None, writable: bool = False) -> View:
    return View.of(export(tensor, name, declared, writable), name, writable)


def pack(tensor: Any, name: str, declared: DType, packing: int, in_place: bool) -> Any:
    if isinstance(tensor, list | tuple):
        return [pack(item, name, declared, packing, in_place) for item in tensor]
    storage = tensor.storage if isinstance(tensor, Packed) else tensor
    if not in_place:
        storage = library_of(tensor).empty(BY_CODE[view(storage, name).dtype], list(storage.shape))
    packed = Packed(storage, packing)
    repack(view(tensor, name, declared), view(packed, name, declared, writable=True))
    return packed
