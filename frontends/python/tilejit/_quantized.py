"""Weights as checkpoints quantize them, and the `linear` call that reads each.

Each `from_*` function takes a format's tensors as its files store them, for one matrix [N, K] or,
with one more leading axis, for a stack of experts. The result shares their memory where it can.
A `group` is the number of columns that share a scale, or None for whole rows. Scales of activations
are never read: `x` stays a float, or is quantized row by row as it comes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from . import ops
from ._checkpoints import from_checkpoint
from ._tensors import FROM_TORCH
from .dtypes import BLOCKS, DType
from .errors import RefusedError
from .graph import Graph, Value


@dataclass(frozen=True, eq=False)
class Weight:
    """A matrix [N, K], or one for each expert. A float one has only `codes`."""

    dtype: DType
    codes: torch.Tensor  # Bytes [.., N, K / 2] for a 4-bit type.
    scales: torch.Tensor | None = None  # One for each block, or [.., N] without `block`.
    zeros: torch.Tensor | None = None
    block: tuple[int, int] | None = None
    tensor_scale: torch.Tensor | None = None  # [1], or [experts].
    order: torch.Tensor | None = None  # Column j of `codes` meets column order[j] of x.
    quantize_x: bool = False  # Whether the checkpoint was made for int8 activations.

    @property
    def shape(self) -> tuple[int, ...]:
        """In values, not bytes."""
        *outer, stored = self.codes.shape
        return *outer, stored * BLOCKS.get(self.dtype, (1, 1))[0]

    def tensors(self) -> dict[str, torch.Tensor]:
        """By field, in the order in which `declare` makes them inputs of the graph."""
        return {name: it for name, it in vars(self).items() if isinstance(it, torch.Tensor)}

    def declare(self, graph: Graph, name: str) -> "Linear":
        """Add each tensor to the graph, as the weight `name`_`field`."""
        values = {}
        for field, tensor in self.tensors().items():
            is_codes = field == "codes"
            dtype = self.dtype if is_codes else _type_of(tensor)
            shape = self.shape if is_codes else tensor.shape
            values[field] = graph.weight(f"{name}_{field}", dtype, shape)
        return Linear(self.dtype, self.block, self.quantize_x, **values)


class Linear(NamedTuple):
    """A Weight in a graph. It holds no tensor."""

    dtype: DType
    block: tuple[int, int] | None
    quantize_x: bool
    codes: Value
    scales: Value | None = None
    zeros: Value | None = None
    tensor_scale: Value | None = None
    order: Value | None = None

    def __call__(
        self,
        x: Value,
        bias: Value | None = None,
        groups: Value | None = None,
        row_experts: Value | None = None,
    ) -> Value:
        """`linear`, as f32 or in the type of `x`. Experts with an `order` need `row_experts`."""
        if self.order is not None and groups is None:
            x = ops.gather(x, self.order, axis=-1)
        elif self.order is not None:
            assert row_experts is not None
            x = ops.take_along(x, ops.gather(self.order, row_experts))
        x_scale = None
        by_row = self.quantize_x and self.dtype is DType.i8 and self.block is None
        if by_row:
            x, x_scale = ops.quantize(x)
        return ops.linear(
            x,
            self.codes,
            bias,
            groups,
            x_scale,
            self.scales,
            self.block,
            quantize_x=self.quantize_x and not by_row,
            w_zero=self.zeros,
            tensor_scale=self.tensor_scale,
        )


def expert_of_each_row(ids: Value, experts: int) -> Value:
    """For the rows that `dispatch` sorts by these ids. An empty slot has expert 0."""
    column = ops.reshape(ids, [-1, 1])
    return ops.reshape(ops.dispatch(ops.cast(column, DType.i32), column, experts)[0], [-1])


def stack(experts: Sequence[Weight]) -> Weight:
    """Copy matrices of one format and shape into one weight."""
    first = experts[0]
    if len({(it.dtype, it.shape, it.block, it.quantize_x) for it in experts}) > 1:
        raise RefusedError("the experts differ in format or shape; quantize them all alike")
    # Zero points that are all 0, and columns in their own order, were left out expert by expert.
    if any(it.zeros is not None for it in experts):
        zeros = torch.zeros_like(next(it.zeros for it in experts if it.zeros is not None))
        experts = [replace(it, zeros=zeros) if it.zeros is None else it for it in experts]
    if any(it.order is not None for it in experts):
        order = torch.arange(first.shape[-1], dtype=torch.int32)
        experts = [replace(it, order=order) if it.order is None else it for it in experts]
    parts = [it.tensors() for it in experts]
    stacked = {
        field: (torch.cat if field == "tensor_scale" else torch.stack)([it[field] for it in parts])
        for field in parts[0]
    }
    return replace(first, **stacked)


def from_floats(weight: torch.Tensor) -> Weight:
    return Weight(_type_of(weight), weight)


def from_fp8(
    weight: torch.Tensor, scale: torch.Tensor, block: Sequence[int] | None = None
) -> Weight:
    """FP8 of any maker, with a scale for the tensor, for each row, or for each `block`."""
    if weight.dtype is not torch.float8_e4m3fn:
        raise RefusedError(f"the FP8 weight is {weight.dtype}; only float8_e4m3fn is read")
    if block is None:
        return _by_row_or_tensor(DType.e4m3, weight, scale)
    return Weight(DType.e4m3, weight, _exponents(scale), block=(block[0], block[1]))


def from_int8(
    weight: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None = None,
    group: int | None = None,
    quantize_x: bool = False,
) -> Weight:
    """compressed-tensors' `int-quantized`, which is W8A8 with `quantize_x`."""
    return replace(_integers(DType.i8, weight, scale, zero_point, group), quantize_x=quantize_x)


def from_nvfp4(
    weight: torch.Tensor, scale: torch.Tensor, tensor_scale: torch.Tensor, divides: bool = False
) -> Weight:
    """ModelOpt's `weight_scale_2` multiplies; compressed-tensors' `weight_global_scale` divides."""
    factor = tensor_scale.float().reshape(-1)
    factor = factor.reciprocal() if divides else factor
    return Weight(DType.e2m1, weight, scale, block=(1, 16), tensor_scale=factor)


def from_mxfp4(weight: torch.Tensor, scale: torch.Tensor) -> Weight:
    """compressed-tensors' bytes [.., N, K / 2], or gpt-oss's blocks [.., N, K / 32, 16]."""
    codes = weight.view(torch.uint8).reshape(*scale.shape[:-1], -1)
    return Weight(DType.e2m1, codes, _exponents(scale), block=(1, 32))


def from_pack_quantized(
    weight_packed: torch.Tensor,
    scale: torch.Tensor,
    zero_point: torch.Tensor | None = None,
    g_idx: torch.Tensor | None = None,
    *,
    bits: int,
    group: int | None,
) -> Weight:
    """compressed-tensors' W4A16 and W8A16."""
    _check_bits("compressed-tensors", bits, (4, 8))
    order = _order_of(g_idx, group)
    layout = "compressed" if bits == 4 else "compressed8"
    if bits == 8:
        codes = _unpack(layout, weight_packed, order)
    elif order is None:
        codes = weight_packed.contiguous().view(torch.uint8)
    else:
        codes = _unpack("gptq", weight_packed.mT, order)
    zeros = zero_point
    if zero_point is not None and zero_point.dtype is torch.int32:
        zeros = _unpack(f"{layout}_zeros", zero_point)
        zeros = zeros[..., : codes.shape[-2], :]  # The last word may be padded.
    return replace(_integers(_INTEGERS[bits], codes, scale, zeros, group), order=order)


def from_gptq(
    qweight: torch.Tensor,
    scales: torch.Tensor,
    qzeros: torch.Tensor | None = None,
    g_idx: torch.Tensor | None = None,
    *,
    bits: int,
    group: int | None,
    v2: bool = False,
    sym: bool = False,
) -> Weight:
    """`v2` is the `checkpoint_format` gptq_v2. With `sym`, zero points count only if they vary."""
    _check_bits("GPTQ", bits, (4, 8))
    order, layout = _order_of(g_idx, group), "gptq" if bits == 4 else "gptq8"
    zeros = None if qzeros is None else _unpack(f"{layout}{'_v2' * v2}_zeros", qzeros)
    # Some tools store a placeholder for the zero points of a symmetric weight.
    if sym and zeros is not None and (zeros == zeros[..., :1, :1]).all():
        zeros = None
    codes = _unpack(layout, qweight, order)
    return replace(_integers(_INTEGERS[bits], codes, scales.mT, zeros, group), order=order)


def from_awq(
    qweight: torch.Tensor,
    scales: torch.Tensor,
    qzeros: torch.Tensor | None = None,
    *,
    bits: int,
    group: int | None,
) -> Weight:
    """AWQ's `gemm` layout."""
    _check_bits("AWQ", bits, (4,))
    zeros = None if qzeros is None else _unpack("awq_zeros", qzeros)
    return _integers(DType.i4, _unpack("awq", qweight), scales.mT, zeros, group)


_INTEGERS = {4: DType.i4, 8: DType.i8}


def _type_of(tensor: torch.Tensor) -> DType:
    if tensor.dtype not in FROM_TORCH:
        raise RefusedError(
            f"a weight has a tensor of {tensor.dtype}, for which tilejit has no type"
        )
    return FROM_TORCH[tensor.dtype]


def _check_bits(format: str, bits: int, known: tuple[int, ...]) -> None:
    if bits not in known:
        choices = " or ".join(map(str, known))
        raise RefusedError(f"{format} of {bits} bits is not read; use a checkpoint of {choices}")


def _exponents(scale: torch.Tensor) -> torch.Tensor:
    return scale.view(torch.float8_e8m0fnu) if scale.dtype is torch.uint8 else scale


def _by_row_or_tensor(dtype: DType, codes: torch.Tensor, scale: torch.Tensor) -> Weight:
    return Weight(dtype, codes, _for_each_row(scale, codes).float().squeeze(-1).contiguous())


def _for_each_row(tensor: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """As [.., N, 1], from one value for each row or for each matrix."""
    return tensor.reshape(*codes.shape[:-2], -1, 1).expand(*codes.shape[:-1], 1)


def _integers(
    dtype: DType,
    codes: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    group: int | None,
) -> Weight:
    if zeros is not None and not zeros.any():
        zeros = None
    if group is None:
        if zeros is None:
            return _by_row_or_tensor(dtype, codes, scales)
        scales, zeros = _for_each_row(scales, codes), _for_each_row(zeros, codes)
    block = 1, group or Weight(dtype, codes).shape[-1]
    zeros = None if zeros is None else zeros.contiguous()
    return Weight(dtype, codes, scales.contiguous(), zeros, block)


def _order_of(g_idx: torch.Tensor | None, group: int | None) -> torch.Tensor | None:
    """The columns sorted by their group, unless they are so already."""
    if g_idx is None or group is None or g_idx.numel() == 0:
        return None
    groups, order = g_idx.sort(stable=True)
    columns = torch.arange(g_idx.shape[-1])
    if (groups != columns // group).any():
        raise RefusedError(
            f"g_idx does not give each group {group} columns, as when a weight in activation order "
            "is split along its columns; keep it whole"
        )
    return None if (order == columns).all() else order.int()


def _unpack(layout: str, words: torch.Tensor, order: torch.Tensor | None = None) -> torch.Tensor:
    if words.dim() == 3:
        orders = [None] * len(words) if order is None else order
        return torch.stack([_unpack(layout, *it) for it in zip(words, orders, strict=True)])
    return from_checkpoint(words, layout, order)
