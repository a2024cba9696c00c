"""Graphs, from graph text or from calls of ops."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, NoReturn, TypeAlias

from . import _native
from .dtypes import CODES, DType
from .errors import BadInputError


class Value:
    """A tensor or a size in a graph. Its operators and its slices add ops to that graph."""

    __slots__ = ("_id", "graph")
    __array_ufunc__ = None  # So that a NumPy scalar on the left leaves the operator to us.

    def __init__(self, graph: Graph, id: _native.Value) -> None:
        self.graph = graph
        self._id = id

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)[0]

    def __radd__(self, other: Operand) -> Value:
        return apply("add", other, self)[0]

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)[0]

    def __rsub__(self, other: Operand) -> Value:
        return apply("sub", other, self)[0]

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)[0]

    def __rmul__(self, other: Operand) -> Value:
        return apply("mul", other, self)[0]

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)[0]

    def __rtruediv__(self, other: Operand) -> Value:
        return apply("div", other, self)[0]

    def __matmul__(self, other: Value) -> Value:
        return apply("matmul", self, other)[0]

    def __neg__(self) -> Value:
        return apply("neg", self)[0]

    def __abs__(self) -> Value:
        return apply("abs", self)[0]

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)[0]

    def __le__(self, other: Operand) -> Value:
        return apply("less_equal", self, other)[0]

    def __gt__(self, other: Operand) -> Value:
        return apply("greater", self, other)[0]

    def __ge__(self, other: Operand) -> Value:
        return apply("greater_equal", self, other)[0]

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("equal", self, other)[0]

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("not_equal", self, other)[0]

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value has no data until its graph runs; use tilejit.where to choose")

    def __getitem__(self, index: slice | tuple[slice | EllipsisType, ...]) -> Value:
        parts = index if isinstance(index, tuple) else (index,)
        value, first_axis = self, 0
        for place, part in enumerate(parts):
            if part is ... and first_axis == 0:
                first_axis = -len(parts)
            elif not isinstance(part, slice):
                raise TypeError("a Value takes slices and one '...'; for ids, use tilejit.gather")
            elif not (part.start is part.stop is part.step is None):
                (value,) = apply(
                    "slice", value, part.start, part.stop, part.step, first_axis + place
                )
        return value


Operand: TypeAlias = Value | float
Size: TypeAlias = Value | int
Shape: TypeAlias = Sequence[Size | str]  # A string names a dimension.


class Graph:
    """A graph, empty or read from graph text. `file` names the text in messages.

    A graph keeps the first error in building it, and raises it again at every later use.
    """

    def __init__(self, text: str | bytes | None = None, file: str = "<text>") -> None:
        self._native = _native.Graph(text.encode() if isinstance(text, str) else text, file)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read a file of graph text."""
        return cls(Path(path).read_bytes(), os.fsencode(path).decode(errors="backslashreplace"))

    def dim(self, name: str) -> Value:
        """The dimension of this name, whose size is compiled in."""
        return Value(self, self._native.dim(name, False))

    def dynamic(self, name: str) -> Value:
        """The dimension of this name, whose size is a run-time argument."""
        return Value(self, self._native.dim(name, True))

    def input(self, name: str, dtype: DType | str, shape: Shape) -> Value:
        """Declare a tensor that each call gives."""
        return Value(self, self._native.input(name, CODES[DType(dtype)], _plain(shape), False))

    def weight(self, name: str, dtype: DType | str, shape: Shape) -> Value:
        """Declare an input that stays the same between calls."""
        return Value(self, self._native.input(name, CODES[DType(dtype)], _plain(shape), True))

    def arange(self, n: Size) -> Value:
        """The op `arange`, for an `n` that is a plain number and so belongs to no graph."""
        return Value(self, self._native.op("arange", [_plain(n)], 1)[0])

    def output(self, name: str, value: Value) -> None:
        """Name a result."""
        if not isinstance(value, Value):
            raise TypeError(f"output '{name}' must be a Value, not {type(value).__name__}")
        self._native.output(name, value._id)

    def check(self) -> None:
        """Raise an error that no sizes could mend, if there is one."""
        self._native.check()

    @property
    def text(self) -> str:
        """The graph as graph text."""
        return self._native.text()

    def _describe(self, sizes: Sequence[int] = ()) -> Any:
        return json.loads(self._native.describe(list(sizes)))

    def __reduce__(self) -> tuple[type[Graph], tuple[str]]:
        return Graph, (self.text,)


def apply(op: str, *arguments: object, results: int = 1) -> list[Value]:
    """Add the op of this name to the graph of its first Value."""
    graph = next((given.graph for given in arguments if isinstance(given, Value)), None)
    if graph is None:
        remedy = "declare one with Graph.input, and give arrays to the graph's Function"
        if op == "arange":
            remedy = "call Graph.arange"
        raise BadInputError(f"{op}: no argument is a value of a graph; {remedy}")
    ids = graph._native.op(op, [_plain(given) for given in arguments], results)
    return [Value(graph, id) for id in ids]


def _plain(argument: object) -> object:
    match argument:
        case Value():
            return argument._id
        case None | bool():
            return argument
        case str():
            return str(argument)
        case numbers.Integral():
            return int(argument)
        case numbers.Real():
            return float(argument)
        case Sequence():
            return [_plain(item) for item in argument]
    raise TypeError(
        f"an op takes values, numbers, words and lists of sizes, not {type(argument).__name__}; "
        "declare a tensor with Graph.input or Graph.weight"
    )
