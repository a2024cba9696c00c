"""Turns a module's own code into a graph, by running it on samples and following its ops.

Samples are on the meta device, so a trace computes nothing and reads no weight.
"""

import re
import threading
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NoReturn, TypeAlias

import torch
from torch import overrides
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves, tree_map

from .._tensors import FROM_TORCH, check_usable
from ..errors import RefusedError
from ..graph import Graph, Size, Value
from . import _rules
from ._reads import Reads
from ._rules import Columns
from ._sizes import DIM_SAMPLES, ROW_SAMPLES, Hidden, bounded_axes, refuse_size, revealed

# What a tensor stands for. A function is called when the value is first needed.
Node: TypeAlias = Value | Columns | Callable[[], Value]

_CPU, _META = torch.device("cpu"), torch.device("meta")


class _Thread(threading.local):
    tracer: "Tracer | None" = None


this_thread = _Thread()


class Tracer(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    """Builds `graph`. Each tensor of `module` that is used becomes one of its `weights`.

    A value has the shape of its tensor, except after `set_rows`.
    """

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.graph = Graph()
        self.reads = Reads()
        self.weights: dict[str, torch.Tensor] = {}  # By their paths from the module.
        self.rows: tuple[int, ...] = ()  # The leading axes of a sample, after `set_rows`.
        self.is_causal = False  # Whether the graph has attention that is causal with no mask.
        self.declared: dict[int, Any] = {}  # By their ids, quantized matrices that it has.
        self._graph_rows: list[Size] = []
        self._dims: dict[int, Value] = {}  # By their sizes in the samples.
        self._with_rows: set[int] = set()  # The ids of the tensors that depend on the input.
        held = chain(module.named_parameters(), module.named_buffers())
        self._path_of = {id(tensor): path for path, tensor in held}
        # Each tensor is kept too, so that no other takes its id.
        self._nodes: dict[int, tuple[torch.Tensor, Node]] = {}
        # For each tensor that the code made, and so may change: all that may share its memory.
        self._aliases: dict[int, list[torch.Tensor]] = {}

    def dynamic(self, name: str) -> int:
        """Add a dynamic dimension, and return the size that samples have for it."""
        size = DIM_SAMPLES[len(self._dims)]
        self._dims[size] = self.graph.dynamic(name)
        return size

    def set_rows(self, axes: int, in_graph: list[Size]) -> None:
        """Give samples this many leading axes, which stand for the sizes `in_graph`.

        Only ops that treat every row alike can then be followed.
        """
        if axes > len(ROW_SAMPLES):
            raise RefusedError("its input has too many axes")
        self.rows, self._graph_rows = ROW_SAMPLES[:axes], in_graph

    def sample(self, node: Node, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """A tensor that stands for `node`. The traced code may not change it."""
        tensor = torch.empty((*self.rows, *shape), dtype=dtype, device=_META)
        self._with_rows.add(id(tensor))
        self.define(tensor, node)
        return tensor

    def result(self, node: Node, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        """As `sample`, for a new tensor that the traced code may change."""
        tensor = self.sample(node, dtype, *shape)
        self._aliases[id(tensor)] = [tensor]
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

    def aside(self, build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """From within `follow`, call code of ours that adds to the graph, and do not follow it."""
        with (
            overrides._pop_mode_temporarily(),
            _python_dispatch._pop_mode_temporarily(),
            self.reads.paused(),
        ):
            return build(*args, **kwargs)

    def rows_of(self, tensor: Any) -> Value:
        """The value of a result, which must have one row for each row of the input."""
        value = self.value(tensor)
        if not self.has_rows(tensor) or tensor.shape[:-1] != self.rows:
            raise RefusedError("its result does not have the rows of its input")
        return value

    def has_rows(self, tensor: object) -> bool:
        return id(tensor) in self._with_rows

    def is_dynamic(self, tensor: torch.Tensor, axis: int) -> bool:
        if not self.has_rows(tensor):
            return False
        if self.rows:
            return bool(axis % tensor.dim() < len(self.rows))
        size = tensor.shape[axis]
        return any(size and size % prime == 0 for prime in self._dims)

    def size(self, sample: int) -> Size:
        """The size in the graph of an axis that has this size in a sample."""
        for prime, dim in self._dims.items():
            if sample and sample % prime == 0:
                return dim if sample == prime else dim * self.size(sample // prime)
        return sample

    def shape(self, tensor: torch.Tensor) -> list[Size]:
        """The shape of the tensor's value."""
        if not self.has_rows(tensor):
            return list(tensor.shape)
        if self.rows:
            return [*self._graph_rows, *tensor.shape[len(self.rows) :]]
        return [self.size(size) for size in tensor.shape]

    def path_of(self, tensor: torch.Tensor) -> str | None:
        return self._path_of.get(id(tensor))

    def adopt(self, tensor: torch.Tensor) -> str:
        """Make one of the module's tensors the graph's next weight, and name that. The caller must
        declare it."""
        path = self.path_of(tensor)
        if path is None:
            raise RefusedError("it uses a tensor that is neither a parameter nor a buffer")
        check_usable(tensor, path)
        if tensor.dim() == 0:
            raise RefusedError(f"'{path}' has no axes")
        if any(size % prime == 0 for size in tensor.shape for prime in self._dims):
            raise RefusedError(f"a size of '{path}' would be taken for a dynamic one")
        self.weights[path] = tensor
        return re.sub(r"\W", "_", f"w{len(self.weights) - 1}_{path}", flags=re.ASCII)

    def define(self, tensor: torch.Tensor, node: Node) -> None:
        self._nodes[id(tensor)] = tensor, node

    def node(self, tensor: torch.Tensor) -> Node:
        if not isinstance(tensor, torch.Tensor):
            raise RefusedError(f"it gives a {type(tensor).__name__}, and not one tensor")
        if id(tensor) not in self._nodes:
            name = self.adopt(tensor)
            self.define(tensor, self.graph.weight(name, FROM_TORCH[tensor.dtype], tensor.shape))
        return self._nodes[id(tensor)][1]

    def value(self, tensor: torch.Tensor) -> Value:
        """The value that a tensor stands for."""
        node = self.node(tensor)
        if not isinstance(node, Value):
            node = node()
            self.define(tensor, node)
        return node

    def is_sample(self, tensor: object) -> bool:
        return id(tensor) in self._nodes and id(tensor) not in self._path_of

    def __torch_dispatch__(
        self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with self.reads.paused():
            return self._follow_op(op, args, kwargs or {})

    def _follow_op(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = op.overloadpacket.__name__
        is_in_place = op._schema.is_mutable
        # These would change a weight or an input, or draw from the caller's random numbers.
        if _is_random(op, args) or (
            is_in_place and not (name.endswith("_") and id(args[0]) in self._aliases)
        ):
            _rules.unknown(name)
        result = op(*tree_map(_on_meta, args), **tree_map(_on_meta, kwargs))
        # Every argument by position, with the defaults filled in.
        later = op._schema.arguments[len(args) :]
        arguments = [*args, *(kwargs.get(it.name, it.default_value) for it in later)]
        sources = [it for it in tree_leaves(arguments) if self.has_rows(it)]
        results = list(result) if isinstance(result, tuple | list) else [result]
        for tensor in results:
            self._check(name, tensor, sources)
        nodes = _rules.translate(self, name, arguments, result)
        for tensor, node in zip(results, nodes, strict=True):
            self.define(tensor, node)
            if is_in_place:
                self._outdate_aliases(tensor)
            elif not _rules.may_alias(name, args[0], tensor):
                self._aliases[id(tensor)] = [tensor]
            elif id(args[0]) in self._aliases:
                self._aliases[id(tensor)] = self._aliases[id(args[0])]
                self._aliases[id(tensor)].append(tensor)
        return result

    def _check(self, name: str, result: Any, sources: Sequence[torch.Tensor]) -> None:
        if not isinstance(result, torch.Tensor) or result.dim() == 0:
            _rules.unknown(name)
        if result.dtype not in FROM_TORCH:
            raise RefusedError(f"it computes in {result.dtype}, for which tilejit has no type")
        if sources:
            self._with_rows.add(id(result))
        if not self.rows:
            return
        leading = result.shape[:-1]
        if len({it.dim() for it in sources}) > 1 or (
            leading[: len(self.rows)] != self.rows if sources else leading
        ):
            raise RefusedError(f"its '{name}' does not keep rows apart")

    def _outdate_aliases(self, changed: torch.Tensor) -> None:
        for alias in self._aliases[id(changed)]:
            if alias is not changed and not isinstance(self.node(alias), _rules.Buffer):
                self.define(alias, _refuse_outdated)


def _refuse_outdated() -> NoReturn:
    raise RefusedError("it reads a tensor that it has changed through another view")


def _on_meta(given: Any) -> Any:
    if isinstance(given, torch.device):
        if given not in (_CPU, _META):
            raise RefusedError(f"it moves a tensor to {given}")
        return _META
    if isinstance(given, torch.Tensor) and not given.is_meta:
        with torch.inference_mode(given.is_inference()):  # PyTorch requires that of its views.
            return torch.empty(given.shape, dtype=given.dtype, device=_META)
    return given


class _Metadata(overrides.TorchFunctionMode):  # type: ignore[misc]
    """Lets code learn only those facts about a tensor that the key or the guards hold."""

    _GUARDED = re.compile(r"device|dim|dtype|is_(cpu|cuda|floating_point|nested)|layout|ndim")
    _TAKE_SHAPES = ("expand", "new_empty", "reshape", "unflatten", "view")

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_getter = function.__name__ == "__get__"
        name = function.__self__.__name__ if is_getter else function.__name__
        tracer, kwargs = self._tracer, kwargs or {}
        if name in ("shape", "size") and tracer.has_rows(args[0]):
            shape = tuple(
                Hidden(size) if tracer.is_dynamic(args[0], axis) else size
                for axis, size in enumerate(args[0].shape)
            )
            axis = [*args[1:], *kwargs.values()]
            return shape[axis[0]] if axis else shape
        if name in ("device", "is_cpu") and tracer.is_sample(args[0]):
            return _CPU if name == "device" else True
        if name in self._TAKE_SHAPES and tracer.has_rows(args[0]):
            args = tuple(revealed(args))
        # PyTorch leaves out a slice whose bounds take in all of the sample.
        if name == "__getitem__" and any(
            tracer.is_dynamic(args[0], axis) for axis in bounded_axes(args[1], args[0].dim())
        ):
            refuse_size()
        result = function(*args, **kwargs)
        is_known = name in ("shape", "size") or self._GUARDED.fullmatch(name)
        if not (is_known or all(isinstance(it, torch.Tensor) for it in tree_leaves(result))):
            raise RefusedError(f"it reads a tensor's '{name}', which may differ at the next call")
        return result


def _is_random(op: Any, args: tuple[Any, ...]) -> bool:
    if op is torch.ops.aten.dropout.default:
        _, chance, training = args
        return bool(chance and training)
    return torch.Tag.nondeterministic_seeded in op.tags
