"""Decoder layers and blocks of experts: modules that run as one graph, with all of their parts."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils.output_capturing import _active_collector

from .. import ops
from .._tensors import FROM_TORCH
from ..errors import RefusedError
from ..graph import Value
from ..torch import _is_watched, run_into
from . import _cache, _experts, _lookahead
from ._attention_graph import may_keep_scores
from ._launch import Step, run_in_turn
from ._plans import Plan, find_plan, is_dense_on_cpu, plans_of
from ._reads import LayerIndex
from ._tracer import Tracer

MAX_KINDS = 16  # Of calls. An argument that changes at each step would be traced at each.

_CONSTANTS = frozenset({type(None), bool, int, float, str})


class _Details(NamedTuple):
    """What a call needs to know of its graph."""

    outputs: tuple[bool, ...] | None  # If the module returns a tuple, which items are tensors.
    is_like_input: bool  # Whether it returns one tensor, with the type and shape of its first.
    is_causal: bool
    halves: tuple[_cache.Half, _cache.Half] | None = None  # If it appends to a cache.
    weights_before_cache: int = 0
    layer: int | None = None  # Its index in the cache, unless the guards return that.


def is_decoder_layer(module: torch.nn.Module) -> bool:
    name = type(module).__name__
    is_layer = isinstance(module, GradientCheckpointingLayer) or name.endswith("DecoderLayer")
    return is_layer and not any(word in name for word in ("Audio", "Encoder", "Vision"))


def is_block(module: torch.nn.Module) -> bool:
    return is_decoder_layer(module) or any(map(_experts.is_registered, module.children()))


class _Call:
    """Sorts a call's arguments into what a trace may know of them, and what a graph is given."""

    __slots__ = ("batch", "cache", "mask_keys", "tensors", "tokens")

    def __init__(self, batch: int, tokens: int) -> None:
        self.batch, self.tokens = batch, tokens
        self.tensors: list[torch.Tensor] = []
        self.cache: Any = None
        self.mask_keys: int | None = None

    def describe(self, given: Any) -> tuple[Any, ...]:
        """Raises RefusedError at an argument that no trace takes."""
        kind = type(given)
        if kind in _CONSTANTS:
            return kind, given
        if kind is tuple:
            return tuple, *map(self.describe, given)
        if kind is DynamicCache and self.cache is None and _cache.is_stock(given):
            self.cache = given
            return (DynamicCache,)
        if not is_dense_on_cpu(given) or len(shape := given.shape) < 2:
            raise RefusedError
        is_mask = len(shape) == 4 and bool(self.tensors) and self.mask_keys is None
        if is_mask and shape[1] == 1 and shape[2] == self.tokens:
            self.mask_keys, rest = shape[3], None
        elif shape[1] == self.tokens:
            rest = shape[2:]
        else:
            raise RefusedError
        if shape[0] not in (1, self.batch):
            raise RefusedError
        self.tensors.append(given)
        return torch.Tensor, given.dtype, shape[0] != 1, rest


def run_block(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    x: Any = args[0] if args else kwargs.get("hidden_states")
    if torch.compiler.is_compiling() or type(x) is not torch.Tensor or x.is_nested or x.dim() < 3:
        return None
    batch, tokens = x.shape[:2]
    others = None
    if tokens == 1 and args and _lookahead.is_in_plain_loop(module):
        others = _lookahead.others_of(args, kwargs)
        if (y := _lookahead.take(module, x, others)) is not None:
            return y
    # While transformers collects outputs, the hooks of the block's parts must run.
    if (
        torch._C._get_tracing_state()
        or _active_collector.get()
        or may_keep_scores()
        or not x.numel()
    ):
        return None
    call = _Call(batch, tokens)
    try:
        key = tuple(kwargs), *map(call.describe, (*args, *kwargs.values()))
    except RefusedError:
        return None
    if len(known := plans_of(module)) >= MAX_KINDS and key not in known:
        return None
    # Its parts still run on tilejit, so a refusal is no cause for a warning.
    plan, found = find_plan(module, _trace, key, logging.INFO)
    if plan.refusal or (step := _prepare(module, plan, found, call, may_copy=True)) is None:
        return None
    details: _Details = plan.details
    if not details.is_like_input or _is_watched(call.tensors + step.weights):
        return _run_as_op(plan, call, step)
    steps = [step]
    if others is not None and not torch.is_grad_enabled():
        steps += _following(step, plan, call)
    y, *later = results = run_in_turn(plan, call.tensors, steps, details.weights_before_cache)
    if step.append:
        step.append.commit()
    if others is not None:
        _lookahead.note(module, y, others)
        for given, result, (successor, _, append) in zip(results, later, steps[1:], strict=False):
            foreseen = _lookahead.Foreseen(successor, others, (args, kwargs), result, append)
            _lookahead.leave(given, foreseen)
    return y


def _prepare(
    module: torch.nn.Module, plan: Plan, found: list[Any], call: _Call, may_copy: bool
) -> Step | None:
    """Returns None if the graph cannot serve this call after all."""
    details: _Details = plan.details
    weights, append, keys = found[: len(plan.paths)], None, call.tokens
    if torch.is_grad_enabled() and any(it.requires_grad for it in call.tensors + weights):
        return None  # An op that writes to its inputs cannot refuse a backward pass.
    if details.halves:
        index = found[-1] if details.layer is None else details.layer
        append = _cache.begin_append(
            call.cache, index, call.batch, call.tokens, details.halves, may_copy
        )
        if append is None:
            return None
        keys = append.keys.shape[2]
    # With no mask, PyTorch lets the first query see only the first key.
    if call.mask_keys not in (None, keys) or (details.is_causal and 1 < call.tokens < keys):
        return None
    return Step(module, weights, append)


def _following(first: Step, plan: Plan, call: _Call) -> Iterator[Step]:
    """The layers that are likely to be called next, as far as the same graph serves them."""
    taken = {id(first.append.layer)} if first.append else set()
    for module in _lookahead.successors(first.module):
        found = plan.check_again and plan.check_again(module)
        # Copies of all the layers' caches at once would double their memory.
        step = None if found is None else _prepare(module, plan, found, call, may_copy=False)
        if step is None or (step.append and id(step.append.layer) in taken):
            return
        if step.append:
            taken.add(id(step.append.layer))
        yield step


def _run_as_op(plan: Plan, call: _Call, step: Step) -> Any:
    outputs = plan.details.outputs
    out: list[Any] = [None] * (1 if outputs is None else sum(outputs))
    if step.append:
        out += step.append.keys, step.append.values
    held = step.held(plan.details.weights_before_cache)
    results = iter(run_into(plan.graph, call.tensors + held, out))
    if step.append:
        step.append.commit()
    if outputs is None:
        return next(results)
    return tuple(next(results) if is_tensor else None for is_tensor in outputs)


class _Samples:
    """Makes the arguments of a trace from what `_Call` described."""

    def __init__(self, tracer: Tracer, described: tuple[Any, ...]) -> None:
        self._tracer = tracer
        self._count = 0
        self._batch: int | None = None
        self._keys: int | None = None
        self._has_cache = (DynamicCache,) in described
        self.tokens = tracer.dynamic("tokens")

    def batch(self, is_many: bool) -> int:
        if is_many and not self._batch:
            self._batch = self._tracer.dynamic("batch")
        return self._batch if is_many and self._batch else 1

    def keys(self) -> int:
        if not self._keys:
            self._keys = self._tracer.dynamic("keys") if self._has_cache else self.tokens
        return self._keys

    def declare(self, name: str, dtype: torch.dtype, shape: tuple[int, ...]) -> Value:
        if dtype not in FROM_TORCH:
            raise RefusedError(f"it is given {dtype}, for which tilejit has no type")
        sizes = [self._tracer.size(size) for size in shape]
        return self._tracer.graph.input(name, FROM_TORCH[dtype], sizes)

    def make(self, described: tuple[Any, ...], cache: "_CacheSample") -> Any:
        kind, *facts = described
        if kind is tuple:
            return tuple(self.make(it, cache) for it in facts)
        if kind is DynamicCache:
            return cache
        if kind is not torch.Tensor:
            return facts[0]
        dtype, is_many, rest = facts
        inner = (1, self.tokens, self.keys()) if rest is None else (self.tokens, *rest)
        shape = self.batch(is_many), *inner
        self._count += 1
        return self._tracer.sample(self.declare(f"x{self._count}", dtype, shape), dtype, *shape)


class _CacheSample:
    """Stands for a DynamicCache, to which the code may append once."""

    def __init__(self, tracer: Tracer, samples: _Samples) -> None:
        self._tracer, self._samples = tracer, samples
        self._updated: list[Value] = []
        self._facts: dict[str, Any] = {}

    def update(self, key_states: Any, value_states: Any, layer_idx: Any, *_: Any, **__: Any) -> Any:
        return self._tracer.aside(self._append, key_states, value_states, layer_idx)

    def _append(self, keys: torch.Tensor, values: torch.Tensor, index: Any) -> Any:
        tracer, samples = self._tracer, self._samples
        if self._updated or tracer.rows or type(index) not in (int, LayerIndex):
            raise RefusedError("it updates the cache in a way that has no equal in a graph")
        news = [tracer.value(keys), tracer.value(values)]
        if type(index) is LayerIndex:
            tracer.reads.returned = index
        self._facts = {
            "halves": (self._half(keys), self._half(values)),
            "weights_before_cache": len(tracer.weights),
            "layer": index if type(index) is int else None,
        }
        tokens, every = tracer.size(samples.tokens), tracer.size(samples.keys())
        positions = tracer.graph.arange(tokens) + (every - tokens)
        results = []
        for name, tensor, new in zip(("keys", "values"), (keys, values), news, strict=True):
            batch, heads, _, depth = tensor.shape
            shape = batch, heads, samples.keys(), depth
            old = samples.declare(f"cached_{name}", tensor.dtype, shape)
            self._updated.append(ops.scatter(old, positions, new, axis=2))
            results.append(tracer.sample(self._updated[-1], tensor.dtype, *shape))
        return tuple(results)

    def _half(self, new: torch.Tensor) -> _cache.Half:
        samples = self._samples
        if (
            new.dim() != 4
            or (new.shape[0], new.shape[2]) != (samples._batch or 1, samples.tokens)
            or self._tracer.is_dynamic(new, 1)
            or self._tracer.is_dynamic(new, 3)
        ):
            raise RefusedError("what it caches is not [batch, heads, tokens, depth]")
        return _cache.Half(new.dtype, new.shape[1], new.shape[3])

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # For isinstance.
        return DynamicCache

    def __getattr__(self, name: str) -> Any:
        raise RefusedError(f"it uses the cache's '{name}'")

    def __len__(self) -> int:
        raise RefusedError("it uses the cache's length")


def _trace(tracer: Tracer, module: torch.nn.Module, key: Any) -> _Details:
    keywords, *described = key
    tracer.reads.is_block = True
    samples = _Samples(tracer, key)
    cache = _CacheSample(tracer, samples)
    given = [samples.make(it, cache) for it in described]
    count = len(given) - len(keywords)
    args, kwargs = given[:count], dict(zip(keywords, given[count:], strict=True))
    with tracer.reads.watching_indices(module):
        y = tracer.follow(lambda: type(module).forward(module, *args, **kwargs))
    results = y if type(y) is tuple else (y,)
    for place, result in enumerate(results):
        if result is not None or y is None:
            value = tracer.value(result)
            tracer.graph.output(f"y{place}", ops.cast(value, FROM_TORCH[result.dtype]))
    outputs = tuple(it is not None for it in y) if type(y) is tuple else None
    x = args[0] if args else None
    is_like = outputs is None and x is not None and (y.dtype, y.shape) == (x.dtype, x.shape)
    for name, updated in zip(("new_keys", "new_values"), cache._updated, strict=False):
        tracer.graph.output(name, updated)
    return _Details(outputs, is_like, tracer.is_causal, **cache._facts)
