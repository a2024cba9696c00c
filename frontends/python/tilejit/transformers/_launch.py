"""Runs one graph for several layers in turn, with as little work as can be between the launches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from .._arrays import view
from .._native import View
from .._tensors import TORCH
from ..function import Function
from ..torch import _function
from ._cache import Append
from ._plans import Plan, plans_of


class Step(NamedTuple):
    """What a graph is given for one layer, besides the tensors of the call."""

    module: torch.nn.Module
    weights: list[torch.Tensor]
    append: Append | None

    def held(self, before_cache: int) -> list[torch.Tensor]:
        """In the graph's order."""
        cache = [self.append.keys, self.append.values] if self.append else []
        return _inserted(self.weights, before_cache, cache)


def run_in_turn(
    plan: Plan, given: list[torch.Tensor], steps: Sequence[Step], before_cache: int
) -> list[torch.Tensor]:
    """The first step takes `given`. Each other takes the result before it in place of the first."""
    function, like = _function(plan.graph), given[0]
    with torch.inference_mode(False):  # So that a result counts the changes that are made to it.
        results = [torch.empty_like(like, memory_format=torch.contiguous_format) for _ in steps]
    x, *shared = map(_view, given)
    launches = []
    for step, result in zip(steps, results, strict=True):
        cache = [_view(step.append.keys), _view(step.append.values)] if step.append else []
        weights = _weight_views(function, plan, step, before_cache)
        inputs, x = [x, *shared, *_inserted(weights, before_cache, cache)], _view(result)
        launches.append((inputs, [x, *cache]))
    function._native.call_all(launches, TORCH.openmp, TORCH.threads())
    return results


def _weight_views(function: Function, plan: Plan, step: Step, before_cache: int) -> list[View]:
    """They are kept for as long as the weights stay where they are. Guards hold the rest."""
    plans, weights = plans_of(step.module), step.weights
    places = plan, *map(torch.Tensor.data_ptr, weights), *map(torch.Tensor.stride, weights)
    kept = plans.views
    if kept is None or kept[0] != places:
        held = step.held(before_cache)
        declared = dict(
            zip(map(id, held), [*function._declared.items()][-len(held) :], strict=False)
        )
        kept = plans.views = places, [view(_borrowed(it), *declared[id(it)]) for it in weights]
    return kept[1]


def _borrowed(weight: torch.Tensor) -> torch.Tensor:
    """The same memory, which this tensor does not keep alive: the model may replace the weight."""
    whole = weight.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        whole.data_ptr(), whole.device, whole.nbytes()
    )
    empty = torch.empty(0, dtype=weight.dtype, device="cpu")
    return empty.set_(storage, weight.storage_offset(), weight.shape, weight.stride())


def _inserted(items: list[Any], place: int, more: list[Any]) -> list[Any]:
    return [*items[:place], *more, *items[place:]]


def _view(tensor: torch.Tensor) -> View:
    return View.of(to_dlpack(tensor), "", False)
