"""A linear layer, or one projection of all the experts, as its checkpoint quantized it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn, Self

import torch

from .. import ops
from .._quantized import Weight
from .._tensors import FROM_TORCH, check_usable
from ..dtypes import DType
from ..errors import RefusedError
from ..graph import Value
from ._plans import Refusal, is_dense_on_cpu, refusal_of, run_plan
from ._rules import Columns
from ._tracer import Tracer, this_thread


@dataclass(frozen=True)
class Unexpanded:
    """Stands for a `weight` that is never made. Models ask theirs for its type and its device."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def __torch_function__(cls, function: Any, *_: object) -> NoReturn:
        raise RefusedError(
            f"the model gives a quantized layer's weight to {function.__name__}; use a checkpoint "
            "that leaves that layer unquantized"
        )


class QuantizedMatrix(torch.nn.Module):  # type: ignore[misc]
    """Holds a Weight's tensors as buffers, where guards and copies of the model find them."""

    def __init__(self, weight: Weight) -> None:
        super().__init__()
        self.format = weight.dtype.value, weight.block, weight.quantize_x
        self.shape = torch.Size(weight.shape)
        for name, tensor in weight.tensors().items():
            self.register_buffer(name, tensor)

    def _apply(self, *_: object, **__: object) -> Self:
        return self  # A model's `to` would convert FP8 codes and scales, as it does any float.

    def multiply(self, tracer: Tracer, x: Value, *args: Value | None) -> Value:
        """Add its matmul to the graph. The other arguments are those of a `_quantized.Linear`."""
        if id(self) not in tracer.declared:
            dtype, block, quantize_x = self.format
            weight = Weight(DType(dtype), block=block, quantize_x=quantize_x, **self._buffers)
            names = [tracer.adopt(tensor) for tensor in weight.tensors().values()]
            tracer.reads.names.update(("format", "shape"), (it.name for it in fields(Weight)))
            tracer.declared[id(self)] = weight.declare(tracer.graph, names[0])
        y: Value = tracer.declared[id(self)](x, *args)
        return y


class QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    """Its weight is its `parts`, one after another: a gate and an up may have different scales."""

    def __init__(
        self, parts: Sequence[Weight], dtype: torch.dtype, bias: torch.nn.Parameter | None = None
    ) -> None:
        super().__init__()
        *experts, _, self.in_features = parts[0].shape
        self.out_features = sum(part.shape[-2] for part in parts)
        self.shape = torch.Size([*experts, self.out_features, self.in_features])
        self.dtype = dtype
        self.parts = torch.nn.ModuleList(map(QuantizedMatrix, parts))
        self.register_parameter("bias", bias)

    @property
    def weight(self) -> Unexpanded:
        return Unexpanded(self.shape, self.dtype, torch.device("cpu"))

    def extra_repr(self) -> str:
        return f"{self.parts[0].format[0]}{list(self.shape)}, bias={self.bias is not None}"

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if (tracer := this_thread.tracer) is not None:
            joined: torch.Tensor = tracer.aside(self._join, tracer, x)
            return joined
        if not is_dense_on_cpu(x):
            check_usable(x, "the input of a quantized layer")
        y = run_plan(self, _trace, x.dtype, [x.reshape(-1, x.shape[-1])])
        if isinstance(y, Refusal):
            raise RefusedError(f"tilejit cannot run a quantized layer: {y.reason}")
        return y.view(*x.shape[:-1], self.out_features)

    def refusal(self) -> Refusal | None:
        return refusal_of(self, _trace, self.dtype)

    def columns(
        self,
        tracer: Tracer,
        x: Value,
        dtype: torch.dtype,
        bias: Value | None,
        groups: Value | None = None,
        row_experts: Callable[[], Value] | None = None,
    ) -> Columns:
        """Its result, for an `x` that stands for a tensor of `dtype`."""
        tracer.reads.names.update(("parts", "shape"), self.parts._modules)
        rounded, start = ops.cast(x, FROM_TORCH[dtype]), 0
        results: dict[range, Value] = {}
        for part in self.parts:
            own = range(start, start + part.shape[-2])
            own_bias = None if bias is None else bias[..., own.start : own.stop]
            experts = row_experts() if row_experts and "order" in part._buffers else None
            results[own] = part.multiply(tracer, rounded, own_bias, groups, experts)
            start = own.stop

        def compute(wanted: slice) -> Value:
            if (whole := results.get(range(start)[wanted])) is not None:
                return whole
            joined, *others = results.values()
            for other in others:
                joined = ops.concat(joined, other)
            return joined[..., wanted]

        return Columns(compute, range(start))

    def _join(self, tracer: Tracer, x: torch.Tensor) -> torch.Tensor:
        if x.shape[-1] != self.in_features or not tracer.has_rows(x):
            raise RefusedError(f"its quantized layer is not given rows of {self.in_features}")
        y = self._result(tracer, tracer.value(x), x.dtype)
        return tracer.result(y, x.dtype, *x.shape[len(tracer.rows) : -1], self.out_features)

    def _result(self, tracer: Tracer, x: Value, dtype: torch.dtype) -> Value:
        tracer.reads.names.add("bias")
        bias = None if self.bias is None else tracer.value(self.bias)
        return ops.cast(self.columns(tracer, x, dtype, bias)(), FROM_TORCH[dtype])


def _trace(tracer: Tracer, module: QuantizedLinear, dtype: torch.dtype) -> None:
    if dtype not in FROM_TORCH:
        raise RefusedError(f"it is given {dtype}")
    graph = tracer.graph
    x = graph.input("x", FROM_TORCH[dtype], [graph.dynamic("rows"), module.in_features])
    graph.output("y", module._result(tracer, x, dtype))
