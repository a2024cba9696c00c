"""Graphs with their weights packed and their kernels compiled, behind one op of PyTorch."""

import itertools
import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch.utils.dlpack import to_dlpack

from .. import _arrays
from .._quantized import Linear, Weight
from .._tensors import FROM_TORCH, TORCH
from ..function import Function
from ..graph import Graph, Value
from ..torch import _function

_HUGE_PAGE_BYTES = 2 << 20

_layers: weakref.WeakValueDictionary[int, "Layer"] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """For a weight. Huge pages spare a token's pass over it most of its misses in the TLB."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE_BYTES:
        return torch.zeros(shape, dtype=dtype)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # The kernel may have none.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(*shape)


class Builder:
    """A graph, and a tensor for each of its inputs. Those of a call come before any weight."""

    def __init__(self, max_tokens: int) -> None:
        self.graph = Graph()
        self.tensors: list[torch.Tensor] = []
        self.inputs = 0
        self._max_tokens = max_tokens

    def input(self, name: str, dtype: torch.dtype, width: int) -> Value:
        """A matrix with a row for each token."""
        assert self.inputs == len(self.tensors)
        self.inputs += 1
        self.tensors.append(torch.empty(self._max_tokens, width, dtype=dtype))
        return self.graph.input(name, FROM_TORCH[dtype], [self.graph.dynamic("tokens"), width])

    def constant(self, name: str, tensor: torch.Tensor | None) -> Value | None:
        if tensor is None:
            return None
        self.tensors.append(tensor.detach().contiguous())
        return self.graph.weight(name, FROM_TORCH[tensor.dtype], tensor.shape)

    def weight(self, name: str, weight: Weight) -> Linear:
        """The layer takes the weight's memory, and may reorder it."""
        self.tensors += [
            it.detach() if it.is_contiguous() else zeros(it.shape, it.dtype).copy_(it.detach())
            for it in weight.tensors().values()
        ]
        return weight.declare(self.graph, name)


class Layer:
    """A function of the inputs alone. Its one output has the first input's type and rows."""

    def __init__(self, builder: Builder, width: int) -> None:
        self.function: Function = _function(builder.graph.text)
        tensors = self.function.pack_in_place(*builder.tensors)
        self.function.prepare_up_to(*tensors)
        # A view keeps its tensor alive, and spares each call the export of every weight.
        declared = zip(tensors, self.function._declared.items(), strict=True)
        self._weights = [_arrays.view(it, *how) for it, how in declared][builder.inputs :]
        self._width = width
        # A tensor and not an int, which torch.compile would put in code that it shares between
        # layers and keeps on disk.
        self._number = torch.tensor([next(_numbers)])
        _layers[int(self._number)] = self

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        if torch.compiler.is_compiling():
            return torch.ops.tilejit.vllm_layer(inputs, self._number, self._width)
        return self._run(inputs)

    def _run(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        # Other strides would need kernels that were not compiled at load.
        exported = [to_dlpack(tensor.contiguous()) for tensor in inputs]
        return self.function._run(TORCH, exported + self._weights)[0]


def _compute(inputs: Sequence[torch.Tensor], number: torch.Tensor, width: int) -> torch.Tensor:
    return _layers[number.item()]._run(inputs)


def _fake(inputs: Sequence[torch.Tensor], number: torch.Tensor, width: int) -> torch.Tensor:
    return inputs[0].new_empty(inputs[0].shape[0], width)


# torch.library.custom_op would add checks in Python to every call.
_library = torch.library.Library("tilejit", "FRAGMENT")
_library.define("vllm_layer(Tensor[] inputs, Tensor number, int width) -> Tensor")
_library.impl("vllm_layer", _compute, "CPU")
torch.library.register_fake("tilejit::vllm_layer", _fake, lib=_library)
