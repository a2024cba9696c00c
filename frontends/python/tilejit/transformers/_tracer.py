"""Turns a module's own code into a graph, by running it on a few rows and following its ops.

A graph's tensors are [rows, width], or [rows, groups, width] in a grouped norm, so only ops that
treat every row alike can be followed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .. import ops
from .._tensors import FROM_TORCH, check_usable
from ..errors import RefusedError
from ..graph import Graph, Size, Value
from ._reads import Reads

SAMPLE_ROWS = 2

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
    ) -> "Columns":
        def compute(part: slice) -> Value:
            part_bias = None if bias is None else bias[..., part]
            if transposed:
                return ops.matmul(x, weight[..., part], part_bias, groups)
            return ops.linear(x, weight[..., part, :], part_bias, groups)

        every = slice(0, width, 1)
        return Columns(lambda part: compute(slice(None) if part == every else part), range(width))

    def value(self) -> Value:
        return self.compute(slice(self.columns.start, self.columns.stop, self.columns.step))


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Builds `graph`. Each tensor of `module` that is used becomes one of its `weights`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.graph = Graph()
        self.reads = Reads()
        self.weights: dict[str, torch.Tensor] = {}  # By their paths from the module.
        self.rows: tuple[int, ...] = (SAMPLE_ROWS,)  # The leading axes of a sample.
        self._graph_rows: list[Size] = [-1]
        self.is_regrouping = False  # Whether the current op is a view that keeps those axes.
        self._with_rows: set[int] = set()  # The ids of the tensors that depend on the input.
        held = chain(module.named_parameters(), module.named_buffers())
        self._path_of = {id(tensor): path for path, tensor in held}
        # Each tensor is kept too, so that no other takes its id.
        self._nodes: dict[int, tuple[torch.Tensor, Value | Columns | Callable[[], Value]]] = {}

    def set_rows(self, axes: int, in_graph: list[Size]) -> None:
        """Give samples this many leading axes, which stand for the sizes `in_graph`."""
        self.rows, self._graph_rows = (SAMPLE_ROWS,) * axes, in_graph

    def sample(
        self, node: Value | Columns | Callable[[], Value], dtype: torch.dtype, *width: int
    ) -> torch.Tensor:
        """A tensor that stands for `node`."""
        tensor = torch.zeros((*self.rows, *width), dtype=dtype, device="cpu")
        self._with_rows.add(id(tensor))
        self._nodes[id(tensor)] = tensor, node
        return tensor

    def follow(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function`, add its ops to the graph, and record what it reads."""
        try:
            # In inference mode, ops arrive whole: `linear`, and not a transpose and a matmul.
            with torch.inference_mode(), self, _Metadata(self):
                return self.reads.record(function, *args)
        except RefusedError:
            raise
        except Exception as error:  # If the real call fails too, the module's own code raises it.
            raise RefusedError(f"it fails on a sample of its input: {error}") from None

    def rows_of(self, tensor: Any) -> Value:
        """The value of a result, which must have one row for each row of the input."""
        value = self.value(tensor)
        if not self.has_rows(tensor) or tensor.shape[:-1] != self.rows:
            raise RefusedError("its result does not have the rows of its input")
        return value

    def has_rows(self, tensor: object) -> bool:
        return id(tensor) in self._with_rows

    def weight(self, tensor: torch.Tensor) -> Value:
        """The weight that stands for one of the module's tensors."""
        path = self._path_of.get(id(tensor))
        if path is None:
            raise RefusedError("it uses a tensor that is neither a parameter nor a buffer")
        if id(tensor) not in self._nodes:
            check_usable(tensor, path)
            if tensor.dim() == 0:
                raise RefusedError(f"'{path}' has no axes")
            name = re.sub(r"\W", "_", f"w{len(self.weights)}_{path}", flags=re.ASCII)
            weight = self.graph.weight(name, FROM_TORCH[tensor.dtype], tensor.shape)
            self._nodes[id(tensor)] = tensor, weight
            self.weights[path] = tensor
        return self.value(tensor)

    def value(self, tensor: torch.Tensor) -> Value:
        """The value that a tensor stands for."""
        if not isinstance(tensor, torch.Tensor):
            raise RefusedError(f"it gives a {type(tensor).__name__}, and not one tensor")
        if id(tensor) not in self._nodes:
            return self.weight(tensor)
        node = self._nodes[id(tensor)][1]
        if not isinstance(node, Value):
            node = node.value() if isinstance(node, Columns) else node()
            self._nodes[id(tensor)] = tensor, node
        return node

    def __torch_dispatch__(
        self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = op.overloadpacket.__name__
        # These would change a weight, or draw from the caller's random numbers.
        if op._schema.is_mutable or _is_random(op, args):
            _unknown(name)
        result = op(*args, **(kwargs or {}))
        # Every argument by position, with the defaults filled in.
        later = op._schema.arguments[len(args) :]
        arguments = [*args, *((kwargs or {}).get(it.name, it.default_value) for it in later)]
        sources = [it for it in tree_leaves(arguments) if self.has_rows(it)]
        if len({it.dim() for it in sources}) > 1:
            raise RefusedError(f"its '{name}' does not keep rows apart")
        if name in ("chunk", "split"):
            self._follow_split(name, arguments, result)
        else:
            self._keep(name, result, self._follow(name, arguments, result), bool(sources))
        return result

    def _keep(self, name: str, tensor: torch.Tensor, node: Value | Columns, has_rows: bool) -> None:
        leading = tensor.shape[:-1]
        if leading[: len(self.rows)] != self.rows if has_rows else leading:
            raise RefusedError(f"its '{name}' does not keep rows apart")
        if has_rows:
            self._with_rows.add(id(tensor))
        self._nodes[id(tensor)] = tensor, node

    def _operand(self, given: Any) -> Any:
        if not isinstance(given, torch.Tensor):
            return given
        if id(given) in self._path_of and given.dim() != 1:
            raise RefusedError(f"'{self._path_of[id(given)]}' is not one row, yet is broadcast")
        if not given.is_floating_point():
            raise RefusedError(f"it computes in {given.dtype}")
        return self.value(given)

    def _lazy(self, tensor: torch.Tensor) -> Value | Columns:
        node = self._nodes[id(tensor)][1] if id(tensor) in self._nodes else None
        return node if isinstance(node, Columns) else self._operand(tensor)

    def _slice(self, tensor: torch.Tensor, part: slice) -> Value | Columns:
        node = self._lazy(tensor)
        if isinstance(node, Columns):
            return Columns(node.compute, node.columns[part])
        return node[..., slice(*part.indices(tensor.shape[-1]))]

    def _cast(self, tensor: torch.Tensor, like: torch.Tensor) -> Value | Columns:
        check_usable(like, "a tensor that it makes")
        node, dtype = self._lazy(tensor), FROM_TORCH[like.dtype]
        if like.dtype is tensor.dtype:
            return node
        if isinstance(node, Columns):
            return Columns(lambda part: ops.cast(node.compute(part), dtype), node.columns)
        return ops.cast(node, dtype)

    def _regroup(self, tensor: torch.Tensor, like: torch.Tensor) -> Value:
        return ops.reshape(
            self._operand(tensor), [*self._graph_rows, *like.shape[len(self.rows) :]]
        )

    def _follow_split(self, name: str, arguments: list[Any], parts: list[torch.Tensor]) -> None:
        x, _, axis = arguments
        if not _is_last(x, axis):
            _unknown(name)
        start = 0
        for part in parts:
            node = self._slice(x, slice(start, start + part.shape[-1]))
            self._keep(name, part, node, self.has_rows(x))
            start += part.shape[-1]

    def _follow(self, name: str, arguments: list[Any], result: Any) -> Value | Columns:
        read = self._operand
        match name, arguments:
            case "add" | "sub" | "rsub", [a, b, alpha]:
                if alpha == 1:
                    return _ELEMENTWISE[name](read(a), read(b))
            case _, [_] | [_, _] if name in _ELEMENTWISE:
                return _ELEMENTWISE[name](*map(read, arguments))
            case "to" | "type_as" | "contiguous" | "clone" | "alias" | "detach", [x, *_]:
                return self._cast(x, result)
            case "dropout", [x, *_]:
                return self._lazy(x)
            case "pow", [x, int() | float() as power] if power in _POWERS:
                return _POWERS[power](read(x))
            case "clamp" | "clip" | "hardtanh", [x, low, high]:
                value = read(x) if low is None else ops.maximum(read(x), read(low))
                return value if high is None else ops.minimum(value, read(high))
            case "gelu", [x, approximation]:
                return ops.gelu_tanh(read(x)) if approximation == "tanh" else ops.gelu(read(x))
            case "softplus", [x, 1, threshold] if threshold >= 20:
                return ops.softplus(read(x))
            case "mean", [x, [axis], True, None] if _is_last(x, axis):
                return ops.row_mean(read(x))
            case "sum", [x, [axis], True, None] if _is_last(x, axis):
                return ops.row_sum(read(x))
            case "rms_norm", [x, [_], gamma, eps]:
                eps = torch.finfo(torch.float32).eps if eps is None else eps
                return ops.cast(ops.rms_norm(read(x), read(gamma), eps), FROM_TORCH[result.dtype])
            case "layer_norm", [x, [_], gamma, beta, eps, *_]:
                normed = ops.layer_norm(read(x), read(gamma), read(beta), eps)
                return ops.cast(normed, FROM_TORCH[result.dtype])
            case "slice", [x, axis, start, stop, step] if _is_last(x, axis):
                return self._slice(x, slice(start, stop, step))
            case "view" | "reshape", [x, _] if self.is_regrouping and self.has_rows(x):
                return self._regroup(x, result)
            case "flatten" | "unflatten", [x, axis, _] if self.has_rows(x):
                if axis % x.dim() >= len(self.rows):
                    return self._regroup(x, result)
            case "linear", [x, weight, bias] if weight.dim() == 2:
                return Columns.of(read(x), self.weight(weight), read(bias), len(weight))
            case "index", [table, [ids]] if table.dim() == 2 and ids.shape == self.rows:
                return ops.gather(self.weight(table), self.value(ids))
        _unknown(name)


class _Rows:
    """Stands for a leading size of the input, which differs from call to call."""

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RefusedError("what it computes depends on the number of rows")

    __bool__ = __eq__ = __float__ = __format__ = __hash__ = __index__ = __ne__ = _refuse
    __add__ = __floordiv__ = __ge__ = __gt__ = __le__ = __lt__ = __mul__ = __rmul__ = _refuse

    @classmethod
    def __torch_function__(cls, *_: object) -> NoReturn:  # With it, PyTorch takes this for a size.
        cls(0)._refuse()


class _Metadata(TorchFunctionMode):  # type: ignore[misc]
    """Lets code learn only those facts about a tensor that the key or the guards hold."""

    _GUARDED = re.compile(r"device|dim|dtype|is_(cpu|cuda|floating_point|nested)|layout|ndim")

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_getter = function.__name__ == "__get__"
        name = function.__self__.__name__ if is_getter else function.__name__
        rows, kwargs = self._tracer.rows, kwargs or {}
        if name in ("shape", "size") and self._tracer.has_rows(args[0]):
            shape = (*map(_Rows, range(len(rows))), *args[0].shape[len(rows) :])
            axis = [*args[1:], *kwargs.values()]
            return shape[axis[0]] if axis else shape
        if name in ("view", "reshape") and rows:
            sizes = tree_leaves(args[1:])
            axes = [size.axis for size in sizes[: len(rows)] if isinstance(size, _Rows)]
            self._tracer.is_regrouping = len(axes) == len(rows) and axes == sorted(set(axes))
            if self._tracer.is_regrouping:
                args = args[0], (*rows, *sizes[len(rows) :])
        result = function(*args, **kwargs)
        self._tracer.is_regrouping = False
        is_known = name in ("shape", "size") or self._GUARDED.fullmatch(name)
        if not (is_known or all(isinstance(it, torch.Tensor) for it in tree_leaves(result))):
            raise RefusedError(f"it reads a tensor's '{name}', which may differ at the next call")
        return result


def _is_random(op: Any, args: tuple[Any, ...]) -> bool:
    if op is torch.ops.aten.dropout.default:
        _, chance, training = args
        return bool(chance and training)
    return torch.Tag.nondeterministic_seeded in op.tags


def _is_last(tensor: torch.Tensor, axis: int) -> bool:
    return axis in (-1, tensor.dim() - 1)


def _unknown(name: str) -> NoReturn:
    raise RefusedError(f"it uses PyTorch's '{name}' in a way that has no equal in a graph")
