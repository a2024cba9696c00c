"""A module's graphs. Each serves one kind of call, for as long as its guards hold."""

import gc
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from ..errors import Error
from ..torch import run, run_checked
from ._guards import PLAIN_OR_FAKE, Check, Guards
from ._reads import SideEffectError
from ._tracer import Tracer, this_thread

# Builds the tracer's graph from a module and a key. The key holds all that it takes from the call.
# What it returns becomes the plan's `details`.
Trace: TypeAlias = Callable[[Tracer, torch.nn.Module, Any], Any]

MAX_PLANS = 32  # For one key. A module that changes more often would spend its time compiling.

logger = logging.getLogger("tilejit")


class Refusal(NamedTuple):
    reason: str
    is_dynamic: bool = False  # The ops are known, but the code has effects or cannot be guarded.


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Plan:
    key: Hashable
    check: Check
    graph: str = ""
    paths: tuple[str, ...] = ()  # From the module to each weight.
    refusal: Refusal | None = None  # If there is one, there is no graph.
    details: Any = None
    is_quantized: bool = False
    check_again: Check | None = None  # Of a block. See Guards.compile.


_GIVEN_UP = Plan(None, lambda module: None, refusal=Refusal("it keeps changing", is_dynamic=True))


class _Plans(dict[Hashable, list[Plan]]):
    """By key, with the latest used first. A copy or a pickle of the module starts with none."""

    successor: weakref.ref[torch.nn.Module] | None = None  # The layer that took its latest result.
    views: tuple[object, list[Any]] | None = None  # Where its weights were, and their views.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Plans, ()


_one_trace_at_a_time = threading.Lock()
# Layers that are alike share a plan. It is traced once, and stays in the processor's caches.
_in_use: weakref.WeakSet[Plan] = weakref.WeakSet()


def needs_own_code(module: object) -> bool:
    """Whether the call is in a mode that no graph follows, or is part of a parent's trace."""
    if this_thread.tracer is not None or torch.is_autocast_enabled("cpu"):
        return True
    if torch.is_grad_enabled() and getattr(module, "training", False):
        return True
    if torch.compiler.is_dynamo_compiling():
        return False
    if torch._C._are_functorch_transforms_active():
        return True
    if torch._C._is_torch_function_mode_enabled() or torch._C._len_torch_dispatch_stack():
        return not torch.compiler.is_compiling() and _has_mode_of_user()
    return False


def _has_mode_of_user() -> bool:
    """Such a mode may change what PyTorch's ops compute, so it must see them."""
    if any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack()):
        return True
    return any(not mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


def is_dense_on_cpu(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN_OR_FAKE
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and (torch.compiler.is_dynamo_compiling() or not tensor.is_neg())
    )


def run_plan(
    module: torch.nn.Module, trace: Trace, key: Hashable, inputs: list[torch.Tensor]
) -> torch.Tensor | Refusal:
    """Run the graph that `trace` gives for the module as it is now."""
    if torch.compiler.is_dynamo_compiling():
        graph, paths, refusal = _constant_plan(module, trace, key)
        if refusal:
            return Refusal(*refusal)
        weights = _weights_at(paths, module)
    else:
        plan, weights = find_plan(module, trace, key)
        if plan.refusal:
            return plan.refusal
        graph = plan.graph
        if not plan.is_quantized:
            return run_checked(graph, inputs + weights)
    return run(graph, inputs + weights)[0]


def must_show_code_to_dynamo() -> bool:
    """Whether the caller of `run_plan` must also run the traced code, and drop its result.

    torch.compile cannot see our guards. It guards what that code reads, and then removes its ops.
    """
    return bool(torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting())


def refusal_of(module: torch.nn.Module, trace: Trace, key: Hashable) -> Refusal | None:
    """Trace the module ahead of its first call."""
    return find_plan(module, trace, key, logging.DEBUG)[0].refusal


def plans_of(module: torch.nn.Module) -> _Plans:
    plans: _Plans | None = module.__dict__.get("_tilejit_plans")
    return module.__dict__.setdefault("_tilejit_plans", _Plans()) if plans is None else plans


def forget_plans(module: torch.nn.Module) -> None:
    module.__dict__.pop("_tilejit_plans", None)


def _weights_at(paths: tuple[str, ...], module: torch.nn.Module) -> list[torch.Tensor]:
    return [reduce(getattr, path.split("."), module) for path in paths]


def _constant_plan(module: torch.nn.Module, trace: Trace, key: Hashable) -> tuple[Any, ...]:
    plan = find_plan(module, trace, key)[0]
    return plan.graph, plan.paths, plan.refusal and tuple(plan.refusal)


torch.compiler.assume_constant_result(_constant_plan)


def find_plan(
    module: torch.nn.Module, trace: Trace, key: Hashable, level: int = logging.WARNING
) -> tuple[Plan, list[Any]]:
    """The plan for the module as it is now, and what its guards return. Logs a new refusal."""
    by_key = plans_of(module)
    plans = by_key.get(key, [])
    for plan in plans:
        weights = plan.check(module)
        if weights is not None:
            if plan is not plans[0]:
                others = [other for other in plans if other is not plan]
                by_key[key] = [plan, *others]
            return plan, weights
    if len(plans) > MAX_PLANS:
        return _GIVEN_UP, []
    if len(plans) == MAX_PLANS:
        plan, weights = _GIVEN_UP, []
    else:
        with _one_trace_at_a_time:
            plan, weights = _find_shared(module, key) or _trace_apart(module, trace, key)
            key = plan.key
    by_key[key] = [plan, *plans]
    if plan.refusal:
        fate = "stays with PyTorch" if level == logging.WARNING else "runs its own code"
        logger.log(level, "%s %s: %s", type(module).__name__, fate, plan.refusal.reason)
    return plan, weights


def _find_shared(module: torch.nn.Module, key: Hashable) -> tuple[Plan, list[torch.Tensor]] | None:
    for plan in _in_use:
        if plan.key == key and (weights := plan.check(module)) is not None:
            held = dict(chain(module.named_parameters(), module.named_buffers()))
            if all(held.get(path) is it for path, it in zip(plan.paths, weights, strict=False)):
                return plan, weights
    return None


def _trace_apart(
    module: torch.nn.Module, trace: Trace, key: Hashable
) -> tuple[Plan, list[torch.Tensor]]:
    """Trace on a new thread, which has none of the caller's modes and profilers."""
    with ThreadPoolExecutor(1) as thread:
        was_collecting = gc.isenabled()
        gc.disable()  # A finalizer would be taken for the module's code.
        try:
            return thread.submit(_trace, module, trace, key).result()
        finally:
            if was_collecting:
                gc.enable()


def _trace(module: torch.nn.Module, trace: Trace, key: Hashable) -> tuple[Plan, list[torch.Tensor]]:
    tracer = this_thread.tracer = Tracer(module)
    guards, refusal, details = Guards(tracer.reads), None, None
    try:
        details = trace(tracer, module, key)
        tracer.graph.check()
    except Error as error:
        refusal = Refusal(str(error), isinstance(error, SideEffectError))
    # A refusal has guards too, so that the module is traced again when its cause has gone.
    try:
        guards.cover(module)
        if not refusal:
            check = guards.compile(tracer.weights.values())
            graph = sys.intern(tracer.graph.text)  # Each call looks its function up by this text.
            again = guards.compile(tracer.weights.values(), True) if tracer.reads.is_block else None
            paths, is_quantized = tuple(tracer.weights), bool(tracer.declared)
            plan = Plan(key, check, graph, paths, None, details, is_quantized, again)
            _in_use.add(plan)
            index = tracer.reads.returned
            return plan, [*tracer.weights.values(), *([] if index is None else [index.number])]
    except Exception as error:  # It inspects objects of any class.
        refusal = refusal or Refusal(str(error), is_dynamic=True)
    return Plan(key, guards.compile(), refusal=refusal), []
