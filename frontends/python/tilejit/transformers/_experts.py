"""The experts of any model on transformers' registry, and Llama-4's, which are not on it."""

import inspect
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .. import ops
from .._quantized import expert_of_each_row
from .._tensors import FROM_TORCH, check_usable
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
from ._quantized_linear import QuantizedLinear
from ._rules import Columns
from ._tracer import Tracer, this_thread

IMPLEMENTATION = "tilejit"
REPLACED = "_tilejit_replaced"  # On experts that `swap` took: the implementation that they had.
UNREGISTERED = "its experts are not on transformers' registry"

# The attributes of experts that choose their graph.
_READ = {"_is_expert_parallel", "has_bias", "has_gate", "has_post_expert_norm", "is_transposed"}
_LLAMA4 = "transformers.models.llama4.modeling_llama4", "Llama4TextExperts.forward"


class _Layout(NamedTuple):
    activate: Callable[[torch.nn.Module, torch.Tensor], torch.Tensor]
    weights: tuple[str, ...]  # The two projections, and then their biases if they have any.
    is_transposed: bool
    has_norm: bool


class _Floats(NamedTuple):
    value: Value
    shape: torch.Size


_Held: TypeAlias = _Floats | QuantizedLinear


def is_quantized(module: torch.nn.Module) -> bool:
    """Whether these are experts that their own code cannot run."""
    return is_registered(module) and any(type(it) is QuantizedLinear for it in module.children())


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
    if (tracer := this_thread.tracer) is not None:
        joined: torch.Tensor = tracer.aside(
            _join, tracer, module, hidden_states, top_k_index, top_k_weights
        )
        return joined
    if not needs_own_code(module) or is_quantized(module):
        ids = top_k_index
        if getattr(module, "_is_expert_parallel", False):
            ids = ids.masked_fill(ids >= module.num_experts, -1)  # These are other ranks' experts.
        y = _run(module, _registered_layout(module), [hidden_states, ids, top_k_weights])
        if not isinstance(y, Refusal):
            return y
        if is_quantized(module) or not (y.is_dynamic or hasattr(module, REPLACED)):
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
    tensors = inputs + [it for it in weights if type(it) is not QuantizedLinear]
    if not all(map(is_dense_on_cpu, tensors)):
        refusal = _unusable(("hidden_states", "ids", "weights", *layout.weights), inputs + weights)
        return refusal or Refusal("it is given a nested tensor")
    y = run_plan(module, _trace, _key(layout, (x.dtype, ids.dtype, shares.dtype), weights), tensors)
    if must_show_code_to_dynamo() and not isinstance(y, Refusal):
        is_transposed = layout.is_transposed and type(weights[0]) is not QuantizedLinear
        layout.activate(module, x.new_zeros(1, weights[0].shape[2 if is_transposed else 1]))
        if layout.has_norm:
            _norm(module, y, ids.new_zeros(len(y)))
    return y


def _key(layout: _Layout, dtypes: tuple[torch.dtype, ...], weights: list[torch.Tensor]) -> Any:
    types = [None if type(it) is QuantizedLinear else (it.dtype, it.shape) for it in weights]
    return layout, dtypes, tuple(types)


def _unusable(names: tuple[str, ...], tensors: list[torch.Tensor]) -> Refusal | None:
    try:
        for name, tensor in zip(names, tensors, strict=True):
            if type(tensor) is not QuantizedLinear:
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
    weights: list[_Held] = []
    for name, described in zip(layout.weights, weight_types, strict=True):
        if described is None:
            weights.append(module._modules[name])
        else:
            _check_weight(name, *described)
            stored, shape = described
            weights.append(_Floats(graph.weight(name, FROM_TORCH[stored], shape), shape))
    graph.output("y", _build(tracer, module, layout, [x, ids, shares], (dtype, id_dtype), weights))


def _join(tracer: Tracer, module: torch.nn.Module, *inputs: torch.Tensor) -> torch.Tensor:
    """Add a call to the graph of the block that is being traced."""
    tracer.reads.names |= _READ
    tracer.reads.probed.setdefault(id(module), set()).update(_READ)
    layout = _registered_layout(module)
    x, ids, shares = inputs
    if not tracer.reads.is_block or tracer.rows or getattr(module, "_is_expert_parallel", False):
        raise RefusedError("its experts run as a graph of their own")
    if x.dim() != 2 or ids.shape != shares.shape or ids.shape[:-1] != x.shape[:-1]:
        raise RefusedError("its experts are not given a row, ids and weights for each token")
    tracer.reads.names.update(layout.weights)
    weights: list[_Held] = []
    for name in layout.weights:
        if isinstance(quantized := module._modules.get(name), QuantizedLinear):
            weights.append(quantized)
        elif (weight := module._parameters.get(name)) is not None:
            _check_weight(name, weight.dtype, weight.shape)
            weights.append(_Floats(tracer.value(weight), weight.shape))
        else:
            raise RefusedError(f"'{name}' is not a parameter")
    given = list(map(tracer.value, inputs))
    y = _build(tracer, module, layout, given, (x.dtype, ids.dtype), weights)
    return tracer.result(y, x.dtype, *x.shape)


def _check_weight(name: str, stored: torch.dtype, shape: torch.Size) -> None:
    is_float = stored in (torch.float32, torch.bfloat16, torch.float16)
    if not is_float or len(shape) != (2 if name.endswith("_bias") else 3):
        raise RefusedError(f"'{name}' is {stored} of rank {len(shape)}")


def _build(
    tracer: Tracer,
    module: torch.nn.Module,
    layout: _Layout,
    inputs: list[Value],
    dtypes: tuple[torch.dtype, torch.dtype],
    weights: list[_Held],
) -> Value:
    (x, ids, shares), (dtype, id_dtype) = inputs, dtypes
    experts = weights[0].shape[0]
    rows, groups = ops.dispatch(x, ids, experts)
    row_experts = partial(expert_of_each_row, ids, experts)

    def project(rows: Value, index: int) -> torch.Tensor:
        weight = weights[index]
        bias = weights[2 + index].value if len(weights) > 2 else None
        if isinstance(weight, QuantizedLinear):
            tracer.reads.names.add(layout.weights[index])
            columns = weight.columns(tracer, rows, dtype, bias, groups, row_experts)
        else:
            width = weight.shape[2 if layout.is_transposed else 1]
            columns = Columns.of(rows, weight.value, bias, width, groups, layout.is_transposed)
        return tracer.sample(columns, dtype, len(columns.columns))

    tracer.set_rows(1, [-1])
    down = project(tracer.rows_of(tracer.follow(layout.activate, module, project(rows, 0))), 1)
    if layout.has_norm:
        down = tracer.follow(_norm, module, down, tracer.sample(row_experts, id_dtype))
    y = ops.combine(tracer.rows_of(down), groups, shares)
    tracer.set_rows(0, [])
    return ops.cast(y, FROM_TORCH[dtype])
