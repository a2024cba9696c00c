"""The tensors that each kind of checkpoint stores for a matrix, and the Weight that they make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from .. import _quantized
from .._quantized import Weight
from ..errors import RefusedError

FP8 = torch.float8_e4m3fn


class Stored(NamedTuple):
    """A tensor of a matrix [N, K]. Each element stands for `rows` by `columns` of the matrix."""

    name: str
    dtype: torch.dtype | None  # None is the model's.
    rows: int | None = 1  # None: all, and the tensor has no such axis.
    columns: int | None = 1  # None: all.
    is_transposed: bool = False

    @property
    def row_axis(self) -> int:
        return -1 if self.is_transposed else -2

    def shape(self, parts: Sequence[int], columns: int) -> tuple[int, ...]:
        """Where vLLM loads matrices with these numbers of rows as one, such as gate and up."""
        if self.rows is None:
            return (len(parts),) if self.columns is None else (len(parts), columns)
        shape = sum(self._lengths(parts)), -(-columns // (self.columns or columns))
        return shape[::-1] if self.is_transposed else shape

    def split(self, tensor: torch.Tensor, parts: Sequence[int]) -> Sequence[torch.Tensor]:
        """A view for each part, of a tensor of that shape or of a stack of them."""
        if self.rows is None:
            views: Sequence[torch.Tensor] = tensor.unbind(-1 if self.columns is None else -2)
            return views
        views = tensor.split(self._lengths(parts), self.row_axis)
        return views

    def _lengths(self, parts: Sequence[int]) -> list[int]:
        assert self.rows is not None
        return [-(-rows // self.rows) for rows in parts]


G_IDX = Stored("g_idx", torch.int32, rows=None)


@dataclass(frozen=True)
class Scheme:
    name: str
    build: Callable[..., Weight]  # Takes the tensors in order.
    tensors: tuple[Stored, ...]
    unused: tuple[str, ...] = ()  # The checkpoint may have these too.
    has_stock_linear: bool = False  # Whether vLLM runs such linear layers on any x86.

    def check(self, parts: Sequence[int], columns: int, split_axis: str | None) -> None:
        """Refuse a matrix of this shape. `split_axis` names the one that ranks share, if any."""
        if self is FLOATS:
            return
        if columns % 32:
            raise RefusedError(f"its rows have {columns} values, which is no multiple of 32")
        for stored in self.tensors[1:]:
            if stored.columns not in (None, 1) and stored.columns % 16:
                raise RefusedError(f"its groups of {stored.columns} are no multiple of 16")
        for stored in self.tensors:
            is_packed = stored.dtype is torch.int32
            if (is_packed or split_axis == "rows") and any(n % (stored.rows or 1) for n in parts):
                raise RefusedError(f"its rows are not in whole blocks of {stored.rows}")
            if split_axis == "columns" and (stored is G_IDX or columns % (stored.columns or 1)):
                raise RefusedError(f"tensor parallelism splits the groups of its {stored.name}")

    def split(self, loaded: Mapping[str, torch.Tensor], parts: Sequence[int]) -> list[Weight]:
        """A Weight for each part."""
        views = [stored.split(loaded[stored.name], parts) for stored in self.tensors]
        return [self.build(*tensors) for tensors in zip(*views, strict=True)]

    def deinterleave(self, loaded: Mapping[str, torch.Tensor]) -> list[Weight]:
        """The even rows and the odd ones."""
        tensors = [loaded[stored.name] for stored in self.tensors]
        return [self.build(*(it[..., first::2, :] for it in tensors)) for first in (0, 1)]

    def fuse(self, loaded: Mapping[str, torch.Tensor], parts: Sequence[int]) -> list[Weight]:
        """One Weight for all the parts where they allow it, and else as `split`."""
        tensors = []
        for stored in self.tensors:
            tensor = loaded[stored.name]
            if stored.rows is None:
                tensor, *others = stored.split(tensor, parts)
                fits = all(torch.equal(tensor, other) for other in others)
            else:
                fits = all(rows % stored.rows == 0 for rows in parts[:-1])
            if not fits:
                return self.split(loaded, parts)
            tensors.append(tensor)
        return [self.build(*tensors)]


FLOATS = Scheme("floats", _quantized.from_floats, (Stored("weight", None),))

_INPUT_SCALES = ("input_scale", "input_zero_point", "input_global_scale")


def fp8(
    granularity: str, block: Sequence[int] | None = None, scale: str = "weight_scale"
) -> Scheme:
    """With a scale for each "tensor", "channel" or "block"."""
    rows, columns = block or (1 if granularity == "channel" else None, None)
    tensors = Stored("weight", FP8), Stored(scale, torch.float32, rows, columns)
    build = partial(_quantized.from_fp8, block=block)
    return Scheme(f"FP8 by {granularity}", build, tensors, _INPUT_SCALES)


def nvfp4(codes: str, tensor_scale: str, divides: bool) -> Scheme:
    tensors = (
        Stored(codes, torch.uint8, 1, 2),
        Stored("weight_scale", FP8, 1, 16),
        Stored(tensor_scale, torch.float32, None, None),
    )
    return Scheme("NVFP4", partial(_quantized.from_nvfp4, divides=divides), tensors, _INPUT_SCALES)


def mxfp4(codes: str) -> Scheme:
    tensors = Stored(codes, torch.uint8, 1, 2), Stored("weight_scale", torch.uint8, 1, 32)
    return Scheme("MXFP4", _quantized.from_mxfp4, tensors)


GPT_OSS = mxfp4("weight")


def awq(bits: int, group_size: int, version: str) -> Scheme:
    if bits != 4 or version.lower() != "gemm":
        raise RefusedError(f"it is AWQ of {bits} bits in the layout {version}, not 4 in gemm")
    group = group_size if group_size > 0 else None
    tensors = (
        Stored("qweight", torch.int32, 8, 1, is_transposed=True),
        Stored("scales", None, 1, group, is_transposed=True),
        Stored("qzeros", torch.int32, 8, group, is_transposed=True),
    )
    build = partial(_quantized.from_awq, bits=bits, group=group)
    return Scheme("AWQ", build, tensors, has_stock_linear=True)


def gptq(bits: int, group_size: int, is_symmetric: bool, is_ordered: bool, v2: bool) -> Scheme:
    group = group_size if group_size > 0 else None
    tensors = (
        Stored("qweight", torch.int32, 1, _per_word(bits), is_transposed=True),
        Stored("scales", None, 1, group, is_transposed=True),
        Stored("qzeros", torch.int32, _per_word(bits), group, is_transposed=True),
    )
    build = partial(_quantized.from_gptq, bits=bits, group=group, v2=v2, sym=is_symmetric)
    stored = (*tensors, G_IDX) if is_ordered else tensors
    return Scheme(f"GPTQ of {bits} bits", build, stored, has_stock_linear=bits == 4)


def modelopt(algorithm: str) -> Scheme:
    match algorithm:
        case "FP8":
            return fp8("tensor")
        case "NVFP4" | "W4A16_NVFP4":
            return nvfp4("weight", "weight_scale_2", divides=False)
    raise RefusedError(f"it is ModelOpt's {algorithm}, which is not read")


def compressed_tensors(format: str, weights: Any, inputs: Any) -> Scheme:
    """`weights` and `inputs` are that package's QuantizationArgs, the second or None."""
    kind, strategy = (getattr(it, "value", it) for it in (weights.type, weights.strategy))
    bits, group = weights.num_bits, weights.group_size if strategy == "group" else None
    match format, kind, bits, strategy:
        case "nvfp4-pack-quantized", "float", 4, "tensor_group" if weights.group_size == 16:
            return nvfp4("weight_packed", "weight_global_scale", divides=True)
        case "mxfp4-pack-quantized", "float", 4, "group" if group == 32:
            return mxfp4("weight_packed")
        case "float-quantized" | "naive-quantized", "float", 8, "tensor" | "channel" | "block":
            return fp8(strategy, weights.block_structure if strategy == "block" else None)
        case "pack-quantized", "int", 4 | 8, "group" | "channel":
            return _pack_quantized(bits, group, weights.symmetric)
        case "int-quantized", "int", 8, "tensor" | "channel" if weights.symmetric:
            scale = Stored("weight_scale", torch.float32, None if strategy == "tensor" else 1, None)
            is_w8a8, tensors = inputs is not None, (Stored("weight", torch.int8), scale)
            build = partial(_quantized.from_int8, quantize_x=is_w8a8)
            return Scheme("W8A8" if is_w8a8 else "W8A16", build, tensors, _INPUT_SCALES, is_w8a8)
    raise RefusedError(f"it is {format}, with {kind}{bits} by {strategy}, which is not read")


def _pack_quantized(bits: int, group: int | None, is_symmetric: bool) -> Scheme:
    tensors = (
        Stored("weight_packed", torch.int32, 1, _per_word(bits)),
        Stored("weight_scale", None, 1, group),
        Stored("weight_zero_point", torch.int32, _per_word(bits), group),
    )
    build = partial(_quantized.from_pack_quantized, bits=bits, group=group)
    unused = "weight_shape", *_INPUT_SCALES
    stored = tensors[:2] if is_symmetric else tensors
    return Scheme(f"W{bits}A16", build, stored, unused, has_stock_linear=bits == 4)


def _per_word(bits: int) -> int:
    if bits not in (4, 8):
        raise RefusedError(f"its codes have {bits} bits, not 4 or 8")
    return 32 // bits
