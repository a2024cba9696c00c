"""The experts of any model on transformers' registry, and Llama-4's, which are not on it."""

import inspect
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .. import ops
from .._tensors import FROM_TORCH, check_usable
from ..dtypes import DType
from ..errors import RefusedError
from ..graph import Value
from ._plans import (
    Refusal,
    is_dense_on_cpu,
    must_show_code_to_dynamo,
    needs_own_code,
    refusal_of,
    run_plan,
)
from ._tracer import Columns, Tracer

IMPLEMENTATION = "tilejit"
REPLACED = "_tilejit_replaced"  # On experts that `swap` took: the implementation that they had.
UNREGISTERED = "its experts are not on transformers' registry"

_LLAMA4 = "transformers.models.llama4.modeling_llama4", "Llama4TextExperts.forward"


class _Layout(NamedTuple):
    activate: Callable[[torch.nn.Module, torch.Tensor], torch.Tensor]
    weights: tuple[str, ...]  # The two projections, and then their biases if they have any.
    is_transposed: bool
    has_norm: bool


def is_registered(module: torch.nn.Module) -> bool:
    return all(name in vars(module) for name in ("has_gate", "is_transposed"))


def is_unregistered(module: torch.nn.Module) -> bool:
    """Whether the module holds routed experts that transformers runs only with their own code."""
    name = type(module).__name__
    if name.endswith("Experts"):
        return not is_registered(module)
    return isinstance(module._modules.get("experts"), torch.nn.ModuleList | torch.nn.ModuleDict)


def is_llama4(module: torch.nn.Module) -> bool:
    """Whether the module's class has the code of Llama-4's experts, with no patch."""
    forward = type(module).forward
    return (
        inspect.isfunction(forward)
        and (forward.__globals__.get("__name__"), forward.__code__.co_qualname) == _LLAMA4
    )


torch.compiler.assume_constant_result(is_llama4)


def experts_forward(
    module: torch.nn.Module,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> torch.Tensor:
    if not needs_own_code(module):
        ids = top_k_index
        if getattr(module, "_is_expert_parallel", False):
            ids = ids.masked_fill(ids >= module.num_experts, -1)  # These are other ranks' experts.
        y = _run(module, _registered_layout(module), [hidden_states, ids, top_k_weights])
        if not isinstance(y, Refusal):
            return y
        if not (y.is_dynamic or hasattr(module, REPLACED)):
            raise RefusedError(f"tilejit cannot run {type(module).__name__}: {y.reason}")
    return _stock_forward(module)(module, hidden_states, top_k_index, top_k_weights)


def run_llama4(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> torch.Tensor | None:
    """Llama-4 gives each expert every token, times 0 if it goes elsewhere. Those rows stay 0."""
    if len(args) != 1 or kwargs or not is_llama4(module) or not is_dense_on_cpu(args[0]):
        return None
    x = args[0].view(len(module.down_proj), -1, module.hidden_size)
    experts = torch.arange(len(x), device="cpu")[:, None]
    ids = torch.where(x.any(-1), experts, -1).view(-1, 1)
    y = _run(module, _LLAMA4_LAYOUT, [x.flatten(0, 1), ids, torch.ones_like(ids, dtype=x.dtype)])
    return None if isinstance(y, Refusal) else y


def try_experts(module: torch.nn.Module) -> Refusal | None:
    """Trace the module for the call that it most likely gets."""
    layout = _registered_layout(module) if is_registered(module) else _LLAMA4_LAYOUT
    weights = [getattr(module, name) for name in layout.weights]
    dtype = weights[0].dtype
    return _unusable(layout.weights, weights) or refusal_of(
        module, _trace, _key(layout, (dtype, torch.int64, dtype), weights)
    )


def _stock_forward(module: torch.nn.Module) -> Callable[..., torch.Tensor]:
    before = getattr(module, REPLACED, None)
    if before in (None, "eager", IMPLEMENTATION):
        eager: Callable[..., torch.Tensor] = _eager_forward(type(module))
        return eager
    stock: Callable[..., torch.Tensor] = ALL_EXPERTS_FUNCTIONS[before]
    return stock


def _eager_forward(kind: type) -> Any:
    """The code that transformers' decorator wrapped. Subclasses and patches may be around it."""
    for base in kind.__mro__:
        forward: Any = vars(base).get("forward")
        while hasattr(forward, "__wrapped__"):
            if "_experts_implementation" in forward.__code__.co_names:
                return forward.__wrapped__
            forward = forward.__wrapped__
    return ALL_EXPERTS_FUNCTIONS["grouped_mm"]


def _gate(module: torch.nn.Module, up: torch.Tensor) -> torch.Tensor:
    return module._apply_gate(up)


def _activation(module: torch.nn.Module, up: torch.Tensor) -> torch.Tensor:
    return module.act_fn(up)


def _llama4_gate(module: torch.nn.Module, gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return up * module.act_fn(gate)


def _norm(module: torch.nn.Module, down: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
    return module._apply_post_expert_norm(down, experts)


_LLAMA4_LAYOUT = _Layout(_llama4_gate, ("gate_up_proj", "down_proj"), True, False)


def _layout(has_gate: bool, has_bias: bool, is_transposed: bool, has_norm: bool) -> _Layout:
    activate, up = (_gate, "gate_up_proj") if has_gate else (_activation, "up_proj")
    biases = (f"{up}_bias", "down_proj_bias") if has_bias else ()
    return _Layout(activate, (up, "down_proj", *biases), is_transposed, has_norm)


_LAYOUTS = {flags: _layout(*flags) for flags in product((False, True), repeat=4)}


def _registered_layout(module: torch.nn.Module) -> _Layout:
    has_norm = getattr(module, "has_post_expert_norm", False)
    return _LAYOUTS[module.has_gate, module.has_bias, module.is_transposed, has_norm]


def _run(
    module: torch.nn.Module, layout: _Layout, inputs: list[torch.Tensor]
) -> torch.Tensor | Refusal:
    # The projections are inputs like any other, since a parametrization makes them for each call.
    held = module._parameters  # Far quicker than getattr.
    weights = [held[name] if name in held else getattr(module, name) for name in layout.weights]
    x, ids, shares = inputs
    tensors = inputs + weights
    if not all(map(is_dense_on_cpu, tensors)):
        refusal = _unusable(("hidden_states", "ids", "weights", *layout.weights), tensors)
        return refusal or Refusal("it is given a nested tensor")
    y = run_plan(module, _trace, _key(layout, (x.dtype, ids.dtype, shares.dtype), weights), tensors)
    if must_show_code_to_dynamo() and not isinstance(y, Refusal):
        layout.activate(module, x.new_zeros(1, weights[0].shape[2 if layout.is_transposed else 1]))
        if layout.has_norm:
            _norm(module, y, ids.new_zeros(len(y)))
    return y


def _key(layout: _Layout, dtypes: tuple[torch.dtype, ...], weights: list[torch.Tensor]) -> Any:
    return layout, dtypes, tuple([(it.dtype, it.shape) for it in weights])


def _unusable(names: tuple[str, ...], tensors: list[torch.Tensor]) -> Refusal | None:
    try:
        for name, tensor in zip(names, tensors, strict=True):
            check_usable(tensor, name)
    except RefusedError as error:
        return Refusal(str(error))
    return None


def _trace(tracer: Tracer, module: torch.nn.Module, key: Any) -> None:
    layout, (dtype, id_dtype, share_dtype), weight_types = key
    for given in (dtype, id_dtype, share_dtype):
        if given not in FROM_TORCH:
            raise RefusedError(f"it is given {given}, for which tilejit has no type")
    graph = tracer.graph
    slots = [graph.dynamic("tokens"), graph.dim("k")]
    x = graph.input("x", FROM_TORCH[dtype], ["tokens", "hidden"])
    ids = graph.input("ids", FROM_TORCH[id_dtype], slots)
    shares = graph.input("shares", FROM_TORCH[share_dtype], slots)
    weights = []
    for name, (stored, shape) in zip(layout.weights, weight_types, strict=True):
        is_float = stored in (torch.float32, torch.bfloat16, torch.float16)
        if not is_float or len(shape) != (2 if name.endswith("_bias") else 3):
            raise RefusedError(f"'{name}' is {stored} of rank {len(shape)}")
        weights.append(graph.weight(name, FROM_TORCH[stored], shape))
    experts = weight_types[0][1][0]
    rows, groups = ops.dispatch(x, ids, experts)

    def project(rows: Value, index: int) -> torch.Tensor:
        width = weight_types[index][1][2 if layout.is_transposed else 1]
        bias = weights[2 + index] if len(weights) > 2 else None
        columns = Columns.of(rows, weights[index], bias, width, groups, layout.is_transposed)
        return tracer.sample(columns, dtype, width)

    def expert_of_each_row() -> Value:
        column = ops.reshape(ids, [-1, 1])
        return ops.reshape(ops.dispatch(ops.cast(column, DType.i32), column, experts)[0], [-1])

    down = project(tracer.rows_of(tracer.follow(layout.activate, module, project(rows, 0))), 1)
    if layout.has_norm:
        down = tracer.follow(_norm, module, down, tracer.sample(expert_of_each_row, id_dtype))
    y = ops.combine(tracer.rows_of(down), groups, shares)
    graph.output("y", ops.cast(y, FROM_TORCH[dtype]))
