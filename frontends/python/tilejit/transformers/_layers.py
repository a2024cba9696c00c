"""Linear layers, MLPs and norms: modules whose whole `forward` is traced."""

import inspect
import re
from itertools import chain
from typing import Any, TypeAlias

import torch

from .. import ops
from .._tensors import FROM_TORCH
from ..errors import RefusedError
from ..graph import Size
from ._plans import Refusal, is_dense_on_cpu, must_show_code_to_dynamo, refusal_of, run_plan
from ._quantized_linear import QuantizedLinear
from ._tracer import Tracer

# A tensor's type and width, or another argument's value.
Argument: TypeAlias = tuple[torch.dtype, int] | bool | None
# The tensors' rank, whether they are [1, rows, width], the keywords, and every argument.
Key: TypeAlias = tuple[int, bool, tuple[str, ...], tuple[Argument, ...]]

_CLASS_NAME = re.compile(r"(MLP|Norm(Gated|1P|PerHead)?)$")


def is_layer(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear) or bool(_CLASS_NAME.search(type(module).__name__))


def run_layer(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> torch.Tensor | None:
    rows: list[int] | None = None
    inputs: list[torch.Tensor] = []
    described: list[Any] = []
    for given in (*args, *kwargs.values()) if kwargs else args:
        if given is None or given is True or given is False:
            described.append(given)
            continue
        if not is_dense_on_cpu(given) or not (shape := given.shape):
            return None
        *leading, width = shape
        if not width or (rows is not None and leading != rows):
            return None
        rows = leading
        inputs.append(given)
        described.append((given.dtype, int(width)))
    if rows is None:
        return None
    # PyTorch's two reshapes cost as much as the guards, so one sequence has a graph of rank 3.
    is_sequence = len(rows) == 2 and not torch.compiler.is_compiling() and rows[0] == 1
    if not is_sequence:
        inputs = [x.reshape(-1, x.shape[-1]) for x in inputs]
    key = len(rows) + 1, is_sequence, tuple(kwargs), tuple(described)
    y = run_plan(module, _trace, key, inputs)
    if isinstance(y, Refusal):
        return None
    if must_show_code_to_dynamo():
        type(module).forward(module, *args, **kwargs)
    return y if is_sequence else y.view(*rows, y.shape[1])


def try_layer(module: torch.nn.Module) -> Refusal | None:
    """Trace the module for the call that it most likely gets."""
    weights = (
        [it.weight] if isinstance(it, QuantizedLinear) else it.parameters(recurse=False)
        for it in module.modules()
    )
    first = next(chain.from_iterable(weights), None)
    dtype = torch.float32 if first is None else first.dtype
    shape = getattr(module, "normalized_shape", ()) if first is None else first.shape
    _, *parameters = inspect.signature(type(module).forward).parameters.values()
    # A gated norm may declare its gate optional, and yet need it.
    count = sum(
        it.kind < it.VAR_POSITIONAL and (it.default is it.empty or it.name == "gate")
        for it in parameters
    )
    tensor = dtype, shape[-1] if shape else 8  # A norm that knows no width takes any.
    return refusal_of(module, _trace, (3, False, (), (tensor,) * max(count, 1)))


def _trace(tracer: Tracer, module: torch.nn.Module, key: Key) -> None:
    rank, is_sequence, keywords, described = key
    graph = tracer.graph
    rows = graph.dynamic("rows")
    leading: list[Size] = [1, rows] if is_sequence else [rows]
    tracer.set_rows(rank - 1, leading)
    given: list[Any] = []
    for argument in described:
        if not isinstance(argument, tuple):
            given.append(argument)
            continue
        dtype, width = argument
        if dtype not in FROM_TORCH or not dtype.is_floating_point:
            raise RefusedError(f"it is given {dtype}")
        x = graph.input(f"x{len(given) or ''}", FROM_TORCH[dtype], [*leading, width])
        given.append(tracer.sample(x, dtype, width))
    count = len(given) - len(keywords)
    args, kwargs = given[:count], dict(zip(keywords, given[count:], strict=True))
    y = tracer.follow(lambda: type(module).forward(module, *args, **kwargs))
    graph.output("y", ops.cast(tracer.rows_of(y), FROM_TORCH[y.dtype]))
