"""The graphs of vLLM's expert and linear layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch

from .. import ops
from .._quantized import Weight, expert_of_each_row
from .._tensors import FROM_TORCH
from ..errors import RefusedError
from ..graph import Value
from ._layers import Builder, Layer

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    "silu": ops.silu,
    "gelu": ops.gelu,
    "gelu_tanh": ops.gelu_tanh,
    "relu2": lambda x: ops.relu(x) * ops.relu(x),
}
_GATED = ("silu", "gelu", "gelu_tanh", "swigluoai", "swigluoai_uninterleave", "swiglustep")
_UNGATED = tuple(f"{name}_no_mul" for name in _FUNCTIONS)


@dataclass(frozen=True)
class Activation:
    """By vLLM's name for it. The rest are its `swiglu_` options."""

    name: str
    limit: float | None = None
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        if self.name not in _GATED + _UNGATED:
            raise RefusedError(f"its activation is {self.name}")

    @property
    def is_interleaved(self) -> bool:
        """Whether the rows of the gate and of the up projection take turns."""
        return self.name == "swigluoai"

    def __call__(self, gate: Value, up: Value | None = None) -> Value:
        if up is None:
            return _FUNCTIONS[self.name.removesuffix("_no_mul")](gate)
        match self.name:
            case "swigluoai":
                return _clamped_swiglu(gate, up, limit=7.0, alpha=1.702, beta=1.0)
            case "swigluoai_uninterleave":
                assert self.limit is not None
                return _clamped_swiglu(gate, up, self.limit, self.alpha or 1.0, self.beta or 0.0)
            case "silu" if self.limit is not None:
                return _clamped_swiglu(gate, up, self.limit, alpha=1.0, beta=0.0)
            case "swiglustep":
                return ops.minimum(ops.silu(gate), 7.0) * ops.clamp(up, -7.0, 7.0)
        return _FUNCTIONS[self.name](gate) * up


def _clamped_swiglu(gate: Value, up: Value, limit: float, alpha: float, beta: float) -> Value:
    gate = ops.minimum(gate, limit)
    return gate * ops.sigmoid(gate * alpha) * (ops.clamp(up, -limit, limit) + beta)


@dataclass(frozen=True, eq=False)
class Router:
    """The parameters of the op `route`, and the number of its logits."""

    experts: int
    score: str = "softmax"
    renormalize: bool = False
    bias: torch.Tensor | None = None
    expert_groups: int = 1
    top_groups: int = 1
    group_top: int = 1
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Projection:
    weight: Weight
    bias: torch.Tensor | None = None


def experts_layer(
    inward: Sequence[Projection],
    down: Projection,
    activation: Activation,
    *,
    dtype: torch.dtype,
    max_tokens: int,
    k: int,
    router: Router | None = None,
    expert_map: torch.Tensor | None = None,
    weighs_input: bool = False,
) -> Layer:
    """A function of x and f32 logits, or with no `router`, of x, f32 weights and i32 ids.

    `inward` is the gate and the up projection, or only the second. `expert_map` gives each id's
    place among this rank's experts, or -1.
    """
    experts, hidden, _ = down.weight.shape
    builder, ours = Builder(max_tokens), FROM_TORCH[dtype]
    x = builder.input("x", dtype, hidden)
    if router is None:
        shares = builder.input("shares", torch.float32, k)
        ids = builder.input("ids", torch.int32, k)
    else:
        shares, ids = _route(builder, router, k)
    if (places := builder.constant("expert_map", expert_map)) is not None:
        ids = ops.where(ids < 0, -1, ops.gather(places, ops.maximum(ids, 0)))
    rows, groups = ops.dispatch(ops.cast(x * shares, ours) if weighs_input else x, ids, experts)

    def project(name: str, projection: Projection, rows: Value) -> Value:
        linear = builder.weight(name, projection.weight)
        bias = builder.constant(f"{name}_bias", projection.bias)
        owners = None if linear.order is None else expert_of_each_row(ids, experts)
        return linear(rows, bias, groups, owners)

    inner = activation(*(project(f"in{i}", it, rows) for i, it in enumerate(inward)))
    out = project("down", down, ops.cast(inner, ours))
    y = ops.combine(out, groups, None if weighs_input else shares)
    builder.graph.output("y", ops.cast(y, ours))
    return Layer(builder, hidden)


def _route(builder: Builder, router: Router, k: int) -> tuple[Value, ...]:
    return ops.route(
        builder.input("logits", torch.float32, router.experts),
        k,
        router.score,
        router.renormalize,
        builder.constant("router_bias", router.bias),
        router.expert_groups,
        router.top_groups,
        router.group_top,
        router.scale,
    )


def linear_layer(parts: Sequence[Weight], *, dtype: torch.dtype, max_tokens: int) -> Layer:
    """A function of x, whose result is those of the parts, side by side."""
    builder = Builder(max_tokens)
    x = builder.input("x", dtype, parts[0].shape[1])
    results = [builder.weight(f"w{i}", part)(x) for i, part in enumerate(parts)]
    builder.graph.output("y", reduce(ops.concat, [ops.cast(y, FROM_TORCH[dtype]) for y in results]))
    return Layer(builder, sum(part.shape[0] for part in parts))
