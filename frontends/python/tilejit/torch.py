"""Graphs as an op of PyTorch: torch.ops.tilejit.run.

The op carries its graph as text, so a compiled or exported program needs only this module. It runs
on the default engine and on PyTorch's threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ._tensors import PLAIN, TO_TORCH, TORCH, Torch
from .dtypes import BLOCKS, DType, stored_as
from .engine import default_engine
from .errors import BadInputError, RefusedError
from .function import Function
from .graph import Graph

__all__ = ["Op", "run", "run_into"]


class Op:
    """A graph, or graph text, as a function of tensors that torch.compile can trace."""

    def __init__(self, graph: Graph | str) -> None:
        graph = Graph(graph) if isinstance(graph, str) else graph
        graph.check()
        self.text = graph.text

    def __call__(
        self,
        *inputs: torch.Tensor,
        out: torch.Tensor | Sequence[torch.Tensor | None] | None = None,
    ) -> Any:
        """Returns the graph's output, or a tuple if it has several. `out` is as for a Function."""
        if out is None:
            outputs = run(self.text, inputs)
        else:
            outputs = run_into(self.text, inputs, [out] if isinstance(out, torch.Tensor) else out)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def run(graph: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """As torch.ops.tilejit.run, but spares the dispatcher's time where nothing is watching."""
    if torch.compiler.is_compiling() or _is_watched(inputs):
        outputs: list[torch.Tensor] = torch.ops.tilejit.run(graph, list(inputs))
        return outputs
    return _compute(graph, inputs)


def run_into(
    graph: str, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor | None]
) -> list[torch.Tensor]:
    """As `run`, but writes each output to its tensor of `out`, unless that is None."""
    given = [tensor for tensor in out if tensor is not None]
    if not torch.compiler.is_compiling() and not _is_watched([*inputs, *given]):
        return _compute_into(graph, inputs, out)
    # An op that writes to its arguments cannot also return a list.
    if len(given) < len(out):
        fresh = torch.ops.tilejit.empty_outputs(graph, [tensor.detach() for tensor in inputs])
        given = [fresh[i] if tensor is None else tensor for i, tensor in enumerate(out)]
    torch.ops.tilejit.run_into(graph, list(inputs), given)
    return given


def run_checked(graph: str, inputs: list[torch.Tensor]) -> torch.Tensor:
    """As `run`, for a graph with one output and inputs that are known to be dense, on the CPU."""
    if torch.compiler.is_dynamo_compiling() or _is_watched(inputs):
        return torch.ops.tilejit.run(graph, inputs)[0]
    return _function(graph)._run(_CHECKED, list(map(to_dlpack, inputs)))[0]


class _Checked(Torch):
    def export(self, tensor: torch.Tensor, name: str, writable: bool = False) -> object:
        return to_dlpack(tensor)


_CHECKED = _Checked()


def _is_watched(inputs: Sequence[torch.Tensor]) -> bool:
    return bool(
        not PLAIN.issuperset(map(type, inputs))
        or (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs))
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd._profiler_enabled()
        or (inputs and inputs[0].is_meta)
    )


_functions: dict[str, Function] = {}


def _function(graph: str) -> Function:
    function = _functions.get(graph)
    if function is None or function.engine is not default_engine():
        function = _functions[graph] = Function(graph)
    return function


def _compute(graph: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    function = _function(graph)
    if function._has_quantized or len(inputs) != len(function.inputs):
        exported = function._export(function._in_order(inputs, {}))
    else:
        exported = list(map(TORCH.export, inputs, function.inputs))
    return function._run(TORCH.beside(inputs[0]), exported)


def _compute_into(
    graph: str, inputs: Sequence[torch.Tensor], out: Sequence[torch.Tensor | None]
) -> list[torch.Tensor]:
    function = _function(graph)
    exported = function._export(function._in_order(inputs, {}))
    return function._run_into(TORCH.beside(inputs[0]), exported, function._listed(list(out)))


def _write(graph: str, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
    _compute_into(graph, inputs, outputs)


def _empty_outputs(graph: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    types = _function(graph).infer(*inputs)
    return [TORCH.beside(inputs[0]).empty(*stored_as(dtype, list(shape))) for dtype, shape in types]


def _evaluate(size: list[list[Any]], dims: dict[str, Any]) -> Any:
    """A size from tilejit_graph_describe. The dimensions may be symbolic."""
    terms = [factor * math.prod(dims[name] for name in names) for factor, *names in size]
    return sum(terms)


def _bind(declared: list[Any], inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
    """Find the size of each dimension, and have PyTorch check that the inputs agree."""
    dims: dict[str, Any] = {}
    axes = []
    for input, tensor in zip(declared, inputs, strict=True):
        shape, dtype = list(tensor.shape), DType(input["dtype"])
        is_blocks = dtype in BLOCKS and tensor.dtype is torch.uint8
        if len(shape) != len(input["shape"]) or not (
            is_blocks or tensor.dtype is TO_TORCH.get(dtype)
        ):
            raise BadInputError(
                f"'{input['name']}' is {tensor.dtype} of rank {len(shape)}, but the graph declares "
                f"{dtype} of rank {len(input['shape'])}; convert it, or change the declaration"
            )
        if is_blocks:
            shape[-1] = shape[-1] // BLOCKS[dtype][1] * BLOCKS[dtype][0]
        for size, actual in zip(input["shape"], shape, strict=True):
            axes.append((input["name"], size, actual))
            match size:
                case [[factor, name]] if factor > 0:
                    dims.setdefault(name, actual // factor)
    for name, size, actual in axes:
        message = f"the shape of '{name}' is not the one that the graph declares"
        torch._check(_evaluate(size, dims) == actual, lambda message=message: message)
    return dims


def _fake(graph: str, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    parsed = Graph(graph)
    declared = parsed._describe()
    dims = _bind(declared["inputs"], _function(graph)._in_order(inputs, {}))
    outputs = declared["outputs"]
    # Where the graph needs the sizes themselves, int() has PyTorch specialize on them.
    for kept_open in (True, False):
        if outputs is None:
            sizes = [
                -1 if kept_open and dim["dynamic"] else int(dims[dim["name"]])
                for dim in declared["dims"]
            ]
            outputs = parsed._describe(sizes)["outputs"]
    types = [
        stored_as(DType(output["dtype"]), [_evaluate(size, dims) for size in output["shape"]])
        for output in outputs
    ]
    return [inputs[0].new_empty(shape, dtype=TO_TORCH[dtype]) for dtype, shape in types]


def _no_gradient(gradient: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    raise RefusedError(
        "tilejit runs inference only, and has no gradients; train without it, or call train() on a "
        "model of transformers, which then runs its own code"
    )


def _keep_inputs(ctx: Any, inputs: tuple[str, list[torch.Tensor]], output: object) -> None:
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, gradients: list[torch.Tensor]) -> tuple[None, list[torch.Tensor | None]]:
    # torch.compile traces the backward pass ahead of time, so the refusal is an op of its own.
    gradient = next(given for given in gradients if given is not None)
    return None, [
        torch.ops.tilejit.no_gradient(gradient, tensor) if tensor.requires_grad else None
        for tensor in ctx.saved_tensors
    ]


_run = torch.library.custom_op("tilejit::run", _compute, mutates_args=())
_run.register_fake(_fake)
_run.register_autograd(_backward, setup_context=_keep_inputs)
_run_into = torch.library.custom_op("tilejit::run_into", _write, mutates_args=("outputs",))
_empty = torch.library.custom_op("tilejit::empty_outputs", _empty_outputs, mutates_args=())
_empty.register_fake(_fake)
_refusal = torch.library.custom_op("tilejit::no_gradient", _no_gradient, mutates_args=())
_refusal.register_fake(lambda gradient, like: torch.empty_like(like))
