"""The cases of elementwise ops, activations and views."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.sweep.problem import FLOATS, NUMBERS, TYPES, Case, Draw, Problem, Way

STORED = (*NUMBERS, "bool")
# Our name, and NumPy's and PyTorch's where they differ from it.
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "maximum": "maximum"}
_BINARY |= {name: name for name in ("minimum", "less", "less_equal", "greater", "greater_equal")}
_BINARY |= {"not_equal": "not_equal"}


def simple(
    name: str,
    types: Sequence[str],
    body: str,
    pytorch: Way,
    *numpy: Way,
    inputs: str = "x",
    positive: bool = False,
) -> Case:
    """A case whose inputs, which have a letter each, are matrices of one shape and type."""

    def make(draw: Draw) -> Problem:
        matrices = {letter: draw.matrix(positive=positive) for letter in inputs}
        return Problem(body, matrices, [pytorch], numpy)

    return Case(name, types, make)


def _maps() -> Iterator[Case]:
    binary = partial(simple, inputs="ab")
    for name, theirs in _BINARY.items():
        yield binary(name, NUMBERS, f"{name}(a, b)", getattr(torch, theirs), getattr(np, theirs))
    yield binary("equal", NUMBERS, "equal(a, b)", torch.eq, np.equal)
    yield binary("div", FLOATS, "div(a, b)", torch.div, np.divide, positive=True)
    whole = partial(torch.div, rounding_mode="trunc")
    integers = ("i8", "i16", "i32", "i64")
    yield binary("div_integers", integers, "div(a, b)", whole, np.floor_divide, positive=True)
    yield simple("neg", NUMBERS, "neg(x)", torch.neg, np.negative)
    yield simple("abs", NUMBERS, "abs(x)", torch.abs, np.abs)
    yield simple("relu", NUMBERS, "relu(x)", torch.relu, lambda x: np.maximum(x, 0))
    yield simple("clamp", NUMBERS, "clamp(x, -1, 2)", *[lambda x: x.clip(-1, 2)] * 2)
    for name in ("round", "floor", "exp", "tanh", "sin", "cos", "sqrt", "log"):
        ways = (getattr(torch, name), getattr(np, name))
        yield simple(name, FLOATS, f"{name}(x)", *ways, positive=name in ("sqrt", "log"))
    yield simple("rsqrt", FLOATS, "rsqrt(x)", torch.rsqrt, positive=True)
    yield simple("erf", FLOATS, "erf(x)", torch.erf)
    for name in ("sigmoid", "silu", "softplus", "gelu"):
        yield simple(name, FLOATS, f"{name}(x)", getattr(functional, name))
    yield simple("gelu_tanh", FLOATS, "gelu_tanh(x)", partial(functional.gelu, approximate="tanh"))


def _broadcast(draw: Draw) -> Problem:
    other = draw.dense(*draw.random.choice([(draw.n,), (draw.m, 1)]))
    return Problem("a + b", {"a": draw.matrix(), "b": other}, [torch.add], [np.add])


def _mixed_layouts(draw: Draw) -> Problem:
    inputs = {"a": draw.dense(draw.m, draw.n), "b": draw.matrix()}
    return Problem("a + b", inputs, [torch.add], [np.add])


def _where(draw: Draw) -> Problem:
    inputs = {"c": draw.matrix("bool"), "a": draw.matrix(), "b": draw.matrix()}
    return Problem("where(c, a, b)", inputs, [torch.where], [np.where])


def _cast(draw: Draw) -> Problem:
    to = draw.random.choice([other for other in STORED if other != draw.dtype])
    name = str(TYPES[to]).removeprefix("torch.")
    numpy = [] if to == "bf16" else [lambda x: x.astype(name)]
    return Problem(f"cast(x, {to})", {"x": draw.matrix()}, [lambda x: x.to(TYPES[to])], numpy)


def _copy_of(body: str, view: Way, x: torch.Tensor) -> Problem:
    """Everyone gives the view's elements in row-major order."""
    pytorch = [lambda x: view(x).clone(memory_format=torch.contiguous_format)]
    return Problem(body, {"x": x}, pytorch, [lambda x: view(x).copy()])


def _swap_heads(draw: Draw) -> Problem:
    x = draw.laid_out(draw.dense(8, draw.m // 8, draw.n))
    return _copy_of("transpose(x, [1, 0, 2])", lambda x: x.swapaxes(0, 1), x)


def _reshape(draw: Draw) -> Problem:
    pytorch = [lambda x: x.clone(memory_format=torch.contiguous_format).view(-1)]
    return Problem("reshape(x, [-1])", {"x": draw.matrix()}, pytorch, [lambda x: x.flatten()])


def _slice(draw: Draw) -> Problem:
    step = draw.random.randint(1, 4)
    return _copy_of(f"slice(x, start=3, step={step})", lambda x: x[:, 3::step], draw.matrix())


def _gather(axis: int, draw: Draw) -> Problem:
    x = draw.matrix()
    inputs = {"x": x, "ids": draw.ids(x.shape[axis], x.shape[axis] // 2)}
    numpy = [lambda x, ids: x.take(ids, axis), lambda x, ids: x[:, ids] if axis else x[ids]]
    pytorch = [lambda x, ids: x.index_select(axis, ids)]
    return Problem(f"gather(x, ids, axis={axis})", inputs, pytorch, numpy)


def _gather_of_computed(draw: Draw) -> Problem:
    inputs = {"x": draw.matrix(), "ids": draw.ids(draw.m, max(draw.m // 32, 1))}
    pytorch = [lambda x, ids: x.index_select(0, ids).float() * 3]
    return Problem("gather(cast(x, f32) * 3, ids)", inputs, pytorch)


def _take_along(draw: Draw) -> Problem:
    inputs = {"x": draw.matrix(), "ids": draw.ids(draw.n, draw.m, draw.n // 4)}
    pytorch = [lambda x, ids: x.gather(1, ids)]
    return Problem("take_along(x, ids)", inputs, pytorch, [partial(np.take_along_axis, axis=1)])


def _scatter(draw: Draw) -> Problem:
    ids = draw.permutations(1, draw.m)[0, : draw.m // 4]
    inputs = {"x": draw.matrix(), "ids": ids, "rows": draw.dense(len(ids), draw.n)}
    pytorch = [lambda x, ids, rows: x.index_copy(0, ids, rows)]
    return Problem("scatter(x, ids, rows)", inputs, pytorch)


def _concat(draw: Draw) -> Problem:
    axis = draw.random.randint(0, 1)
    inputs = {"a": draw.matrix(), "b": draw.matrix()}
    pytorch, numpy = lambda *x: torch.cat(x, axis), lambda *x: np.concatenate(x, axis)
    return Problem(f"concat(a, b, axis={axis})", inputs, [pytorch], [numpy])


def _arange(draw: Draw) -> Problem:
    count = draw.m * draw.n
    pytorch = [lambda x: torch.arange(int(x), int(x) + count, dtype=torch.int32)]
    numpy = [lambda x: np.arange(x[0], x[0] + count, dtype=np.int32)]
    return Problem(f"arange({count}) + x", {"x": draw.dense(1)}, pytorch, numpy)


def cases() -> Iterator[Case]:
    yield from _maps()
    yield Case("broadcast", NUMBERS, _broadcast)
    yield Case("mixed_layouts", NUMBERS, _mixed_layouts, ("transposed", "strided"))
    yield Case("where", NUMBERS, _where)
    yield Case("cast", STORED, _cast)
    yield Case("transpose", STORED, lambda d: _copy_of("transpose(x)", lambda x: x.T, d.matrix()))
    yield Case("transpose_heads", FLOATS, _swap_heads)
    yield Case("reshape", STORED, _reshape)
    yield Case("slice", STORED, _slice)
    yield Case("gather_rows", STORED, partial(_gather, 0))
    yield Case("gather_columns", STORED, partial(_gather, 1))
    yield Case("gather_of_computed", ("bf16", "f16", "i8"), _gather_of_computed)
    yield Case("take_along", STORED, _take_along)
    yield Case("scatter", STORED, _scatter)
    yield Case("concat", STORED, _concat)
    yield Case("arange", ("i32",), _arange, ("dense",))
