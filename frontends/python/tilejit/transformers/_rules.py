"""What each of PyTorch's ops is in a graph. No rule computes or cuts along a dynamic axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from .. import ops
from .._tensors import FROM_TORCH
from ..dtypes import DType
from ..errors import RefusedError
from ..graph import Value

if TYPE_CHECKING:
    from ._tracer import Node, Tracer

_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "abs": ops.abs,
    "add": ops.add,
    "clamp_max": ops.minimum,
    "clamp_min": ops.maximum,
    "div": ops.div,
    "erf": ops.erf,
    "exp": ops.exp,
    "log": ops.log,
    "maximum": ops.maximum,
    "minimum": ops.minimum,
    "mul": ops.mul,
    "neg": ops.neg,
    "reciprocal": lambda x: 1.0 / x,
    "relu": ops.relu,
    "rsqrt": ops.rsqrt,
    "rsub": lambda x, other: other - x,
    "sigmoid": ops.sigmoid,
    "silu": ops.silu,
    "sqrt": ops.sqrt,
    "square": lambda x: x * x,
    "sub": ops.sub,
    "tanh": ops.tanh,
}
_POWERS: dict[float, Callable[[Value], Value]] = {
    -0.5: ops.rsqrt,
    0.5: ops.sqrt,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_REDUCTIONS = {"amax": ops.row_max, "mean": ops.row_mean, "sum": ops.row_sum}
_CASTS = ("alias", "clone", "contiguous", "detach", "dropout", "to", "type_as")
_RESHAPES = ("flatten", "reshape", "reshape_as", "unflatten", "unsqueeze", "view", "view_as")
_SPLITS = ("chunk", "split", "split_with_sizes")
_OTHER_VIEWS = ("expand", "expand_as", "permute", "select", "slice", "squeeze", "transpose")


@dataclass(frozen=True)
class Columns:
    """Columns of a matmul that is not in the graph yet.

    A slice of it becomes a slice of its weight, so that a fused gate and up share one kernel.
    """

    compute: Callable[[slice], Value]
    columns: range

    @staticmethod
    def of(
        x: Value,
        weight: Value,
        bias: Value | None,
        width: int,
        groups: Value | None = None,
        transposed: bool = False,
    ) -> Columns:
        def compute(part: slice) -> Value:
            part_bias = None if bias is None else bias[..., part]
            if transposed:
                return ops.matmul(x, weight[..., part], part_bias, groups)
            return ops.linear(x, weight[..., part, :], part_bias, groups)

        every = slice(0, width, 1)
        return Columns(lambda part: compute(slice(None) if part == every else part), range(width))

    def __call__(self) -> Value:
        return self.compute(slice(self.columns.start, self.columns.stop, self.columns.step))


@dataclass(frozen=True)
class _Widened:
    """A weight that is cast to f32. A matmul reads it as it is stored."""

    stored: Value

    def __call__(self) -> Value:
        return ops.cast(self.stored, DType.f32)


@dataclass
class Buffer:
    """An empty tensor, whose columns the code fills from left to right."""

    width: int
    filled: int = 0
    parts: list[Value] = field(default_factory=list)

    def __call__(self) -> Value:
        if self.filled != self.width:
            raise RefusedError("it reads a tensor that it has not filled")
        return reduce(ops.concat, self.parts)


@dataclass(frozen=True)
class _Unfilled:
    """The next columns of a buffer."""

    buffer: Buffer
    columns: range

    def __call__(self) -> NoReturn:
        raise RefusedError("it reads a tensor that it has not filled")


def translate(tracer: Tracer, name: str, arguments: list[Any], result: Any) -> list[Node]:
    """A node for each result of an op. Raises RefusedError if there is no rule for the call."""
    rules, rule = _Rules(tracer), name.removesuffix("_")
    for family in rules.arithmetic, rules.layout, rules.routing:
        nodes = family(rule, arguments, result)
        if isinstance(nodes, list):
            return nodes
        if nodes is None:
            continue
        types = {it.dtype for it in arguments if isinstance(it, torch.Tensor)}
        if rule != name and len(types) > 1 and isinstance(nodes, Value):
            return [ops.cast(nodes, FROM_TORCH[result.dtype])]  # In place, types do not promote.
        return [nodes]
    unknown(name)


def may_alias(name: str, first: Any, result: torch.Tensor) -> bool:
    """Whether the result may share memory with the op's first argument, at some size or strides."""
    if name in _CASTS:
        return name != "clone" and first.dtype is result.dtype
    return name in _RESHAPES + _SPLITS + _OTHER_VIEWS


def unknown(name: str) -> NoReturn:
    raise RefusedError(f"it uses PyTorch's '{name}' in a way that has no equal in a graph")


class _Rules:
    """Each family of rules returns None for a call that it does not know."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def arithmetic(self, name: str, arguments: list[Any], result: Any) -> Node | None:
        tracer, read = self._tracer, self._floats
        match name, arguments:
            case "add" | "sub" | "rsub", [a, b, alpha]:
                if alpha == 1:
                    return _ELEMENTWISE[name](read(a), read(b))
            case _, [_] | [_, _] if name in _ELEMENTWISE:
                return _ELEMENTWISE[name](*map(read, arguments))
            case _, [x, *_] if name in _CASTS:
                return self._cast(x, result.dtype)
            case "pow", [x, int() | float() as power] if power in _POWERS:
                return _POWERS[power](read(x))
            case "clamp" | "clip" | "hardtanh", [x, low, high]:
                value = read(x) if low is None else ops.maximum(read(x), read(low))
                return value if high is None else ops.minimum(value, read(high))
            case "gelu", [x, approximation]:
                return ops.gelu_tanh(read(x)) if approximation == "tanh" else ops.gelu(read(x))
            case "softplus", [x, 1, threshold] if threshold >= 20:
                return ops.softplus(read(x))
            case _, [x, [axis], keep] | [x, [axis], keep, None] if name in _REDUCTIONS:
                if self._is_row(x, axis):
                    return self._reduced(_REDUCTIONS[name](read(x)), keep, result)
            case "softmax", [x, axis, _] if self._is_row(x, axis):
                return ops.softmax(self._as(x, result.dtype))
            case "rms_norm", [x, [_], gamma, eps] if self._is_row(x, -1):
                eps = torch.finfo(torch.float32).eps if eps is None else eps
                return ops.cast(ops.rms_norm(read(x), read(gamma), eps), FROM_TORCH[result.dtype])
            case "layer_norm", [x, [_], gamma, beta, eps, *_] if self._is_row(x, -1):
                normed = ops.layer_norm(read(x), read(gamma), read(beta), eps)
                return ops.cast(normed, FROM_TORCH[result.dtype])
            case "linear", [x, weight, bias] if weight.dim() == 2 and weight.dtype is x.dtype:
                if not tracer.has_rows(weight):
                    rows, node = read(x), tracer.node(weight)
                    stored = node.stored if isinstance(node, _Widened) else tracer.value(weight)
                    return Columns.of(rows, stored, read(bias), len(weight))
            case "index", [table, [ids]] if table.dim() == 2 and ids.shape == tracer.rows:
                return ops.gather(tracer.value(table), tracer.value(ids))
        return None

    def layout(self, name: str, arguments: list[Any], result: Any) -> Node | list[Node] | None:
        tracer = self._tracer
        match name, arguments:
            case _, [x, *_] if name in _RESHAPES and x.dtype is result.dtype:
                return self._reshaped(x, result)
            case "squeeze", [x, int() as axis] if not tracer.is_dynamic(x, axis):
                return self._reshaped(x, result)
            case "slice", [x, _, None | 0, stop, 1] if stop is None or stop >= 1 << 62:
                return self._node(x)
            case "slice", [x, axis, start, stop, step] if not tracer.is_dynamic(x, axis):
                return self._slice(x, axis, slice(start, stop, step))
            case "select", [x, axis, index] if not tracer.is_dynamic(x, axis):
                part = self._slice(x, axis, slice(index, index + 1 or None))
                return ops.reshape(_value_of(part), tracer.shape(result))
            case _, [x, _, axis] if name in _SPLITS and not tracer.is_dynamic(x, axis):
                parts, start = [], 0
                for part in result:
                    parts.append(self._slice(x, axis, slice(start, start + part.shape[axis])))
                    start += part.shape[axis]
                return parts
            case "cat", [parts, axis] if not any(tracer.is_dynamic(it, axis) for it in parts):
                values = [self._as(it, result.dtype) for it in parts if it.numel()]
                back = axis % result.dim() - result.dim()
                return reduce(lambda left, right: ops.concat(left, right, back), values)
            case "transpose", [x, first, second] if not tracer.rows:
                axes = list(range(x.dim()))
                axes[first], axes[second] = axes[second], axes[first]
                return ops.transpose(tracer.value(x), axes)
            case "permute", [x, axes] if not tracer.rows:
                return ops.transpose(tracer.value(x), [axis % x.dim() for axis in axes])
            case "expand" | "expand_as", [x, *_] if not tracer.rows:
                return self._expanded(tracer.value(x), x, result)
            case "new_empty", [x, *_] if not tracer.rows and not tracer.is_dynamic(result, -1):
                return Buffer(result.shape[-1])
            case "copy", [target, x, _] if isinstance(hole := tracer.node(target), _Unfilled):
                if hole.columns.start == hole.buffer.filled:
                    value = self._expanded(self._as(x, target.dtype), x, target)
                    hole.buffer.parts.append(value)
                    hole.buffer.filled = hole.columns.stop
                    return value
        return None

    def routing(self, name: str, arguments: list[Any], result: Any) -> Node | list[Node] | None:
        """Ids stay i32, though PyTorch's are i64: a graph then knows that they need no check."""
        tracer, read = self._tracer, self._floats
        if tracer.rows:
            return None
        match name, arguments:
            case "topk", [x, k, axis, True, _] if self._is_row(x, axis):
                return list(ops.topk(read(x), k))
            case "max", [x, int() as axis, keep] if self._is_row(x, axis):
                return [self._reduced(it, keep, result[0]) for it in ops.topk(read(x), 1)]
            case "gather", [x, axis, ids, _] if self._is_row(x, axis):
                if x.shape[:-1] == ids.shape[:-1]:
                    return ops.take_along(read(x), tracer.value(ids))
            case "zeros_like", [x, *_] if result.is_floating_point():
                zero = ops.cast(tracer.graph.arange(1), FROM_TORCH[result.dtype])
                return self._expanded(zero, x.new_empty(1), result)
            case "scatter", [x, axis, ids, int() | float() as number] if self._is_row(x, axis):
                if x.shape[:-1] == ids.shape[:-1]:
                    places = ops.reshape(tracer.graph.arange(x.shape[-1]), [-1, 1])
                    *leading, count = tracer.shape(ids)
                    hits = ops.reshape(tracer.value(ids), [*leading, 1, count]) == places
                    is_hit = ops.reshape(ops.row_sum(hits), tracer.shape(x)) > 0
                    return ops.where(is_hit, number, read(x))
            case "bitwise_not" | "logical_not", [x] if x.dtype is torch.bool:
                return ops.equal(tracer.value(x), 0)
            case "masked_fill", [x, mask, int() | float() as number]:
                return ops.where(tracer.value(mask), number, read(x))
        return None

    def _node(self, tensor: torch.Tensor) -> Node:
        path = self._tracer.path_of(tensor)
        if self._tracer.rows and path and tensor.dim() != 1:
            raise RefusedError(f"'{path}' is not one row, yet is broadcast")
        node = self._tracer.node(tensor)
        return node if isinstance(node, Columns) else self._tracer.value(tensor)

    def _floats(self, given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return given
        if not given.is_floating_point():
            raise RefusedError(f"it computes in {given.dtype}")
        self._node(given)
        return self._tracer.value(given)

    def _is_row(self, tensor: torch.Tensor, axis: int) -> bool:
        return axis in (-1, tensor.dim() - 1) and not self._tracer.is_dynamic(tensor, -1)

    def _reduced(self, value: Value, keeps_axis: bool, result: torch.Tensor) -> Value:
        return value if keeps_axis else ops.reshape(value, self._tracer.shape(result))

    def _cast(self, tensor: torch.Tensor, dtype: torch.dtype) -> Node:
        node, target = self._node(tensor), FROM_TORCH[dtype]
        if dtype is tensor.dtype:
            return node
        if isinstance(node, Columns):
            return Columns(lambda part: ops.cast(node.compute(part), target), node.columns)
        if target is DType.f32 and tensor.is_floating_point() and self._tracer.path_of(tensor):
            return _Widened(_value_of(node))
        return ops.cast(_value_of(node), target)

    def _as(self, tensor: torch.Tensor, dtype: torch.dtype) -> Value:
        value: Value = self._floats(tensor)
        return value if dtype is tensor.dtype else ops.cast(value, FROM_TORCH[dtype])

    def _reshaped(self, tensor: torch.Tensor, like: torch.Tensor) -> Node:
        node = self._node(tensor)
        if tensor.shape == like.shape:
            return node
        return ops.reshape(self._tracer.value(tensor), self._tracer.shape(like))

    def _slice(self, tensor: torch.Tensor, axis: int, part: slice) -> Node:
        back = axis % tensor.dim() - tensor.dim()
        taken = range(tensor.shape[axis])[part]
        buffer = self._tracer.node(tensor)
        if isinstance(buffer, Buffer) and back == -1 and taken.step == 1:
            return _Unfilled(buffer, taken)
        node = self._node(tensor)
        if isinstance(node, Columns) and back == -1:
            return Columns(node.compute, node.columns[part])
        value = self._tracer.value(tensor)
        return lambda: ops.slice(value, taken.start, taken.stop, taken.step, back)

    def _expanded(self, value: Value, tensor: torch.Tensor, like: torch.Tensor) -> Value:
        """A graph has no such op, so this chooses by a condition that has the shape."""
        before = (0,) * (like.dim() - tensor.dim()) + tuple(tensor.shape)
        for axis, size in enumerate(self._tracer.shape(like)):
            if before[axis] != like.shape[axis]:
                ones = [1] * (like.dim() - axis - 1)
                always = ops.reshape(self._tracer.graph.arange(size), [size, *ones]) >= 0
                value = ops.where(always, value, value)
        return value


def _value_of(node: Node) -> Value:
    return node if isinstance(node, Value) else node()
