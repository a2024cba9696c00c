"""Runs one call of attention, on tensors as transformers lays them out."""

from functools import cache
from typing import Any

import torch

from .. import ops
from .._tensors import FROM_TORCH
from ..engine import default_engine
from ..errors import RefusedError
from ..graph import Graph, Value
from ..torch import run_checked
from ._plans import is_dense_on_cpu
from ._tracer import Tracer, this_thread

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
MAX_HEAD_SIZE = 1024  # The compiler fuses no larger one.
# An engine that may keep a call's scores in memory gets a long prompt in pieces of so many.
SCORES_IN_A_PIECE = 1 << 24


def is_usable(tensor: Any) -> bool:
    tracer = this_thread.tracer
    return is_dense_on_cpu(tensor) or (tracer is not None and tracer.is_sample(tensor))


def fits(query: Any, key: Any, value: Any, mask: Any) -> bool:
    """Whether `attend` takes these tensors. PyTorch computes or refuses the rest."""
    if not all(map(is_usable, (query, key, value))):
        return False
    of_query, of_key, of_value = query.shape, key.shape, value.shape
    if not len(of_query) == len(of_key) == len(of_value) == 4 or 0 in of_query + of_value:
        return False
    batch, heads, queries, depth = of_query
    _, key_heads, keys, _ = of_key
    return (
        query.dtype in FLOATS
        and query.dtype is key.dtype is value.dtype
        and of_key == (batch, key_heads, keys, depth)
        and of_value == (batch, key_heads, keys, of_value[3])
        and heads % key_heads == 0
        and max(depth, of_value[3]) <= MAX_HEAD_SIZE
        and (mask is None or _is_mask(mask, query.dtype, (batch, heads, queries, keys)))
    )


def _is_mask(mask: Any, dtype: torch.dtype, scores: tuple[int, ...]) -> bool:
    return (
        is_usable(mask)
        and mask.dtype in (torch.bool, torch.float32, dtype)
        and 2 <= mask.dim() <= 4
        and all(
            size in (1, all_) for size, all_ in zip(mask.shape[::-1], scores[::-1], strict=False)
        )
    )


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float | None,
    *,
    causal: bool = False,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """As the op `attention`, but the result is [batch, queries, heads, dim]."""
    if (tracer := this_thread.tracer) is not None:
        return _join(tracer, query, key, value, mask, scale, causal, softcap, sinks)
    batch, heads, queries, depth = query.shape
    _, key_heads, keys, value_depth = value.shape
    of_mask = None
    if mask is not None:
        mask_heads = mask.shape[-3] if mask.dim() > 2 else 1
        mask, of_mask = mask.expand(batch, mask_heads, queries, keys), (mask.dtype, mask_heads)
    sizes = heads, key_heads, depth, value_depth
    of_sinks = None if sinks is None else sinks.dtype
    graph = _graph(query.dtype, sizes, of_mask, scale, causal, softcap, of_sinks)

    def run(*inputs: torch.Tensor | None) -> torch.Tensor:
        return run_checked(graph, [tensor for tensor in inputs if tensor is not None])

    step = max(SCORES_IN_A_PIECE // (batch * heads * keys), 1)
    if queries <= step or not may_keep_scores():
        return run(query, key, value, mask, sinks)
    pieces = []
    for start in range(0, queries, step):
        own = slice(start, start + step)
        seen = slice(start + step + keys - queries if causal else None)
        own_mask = None if mask is None else mask[:, :, own, seen]
        pieces.append(run(query[:, :, own], key[:, :, seen], value[:, :, seen], own_mask, sinks))
    return torch.cat(pieces, dim=1)


def _join(
    tracer: Tracer,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float | None,
    causal: bool,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """Add the call to the graph of the layer that is being traced."""
    is_square = query.shape[2] == key.shape[2]
    if causal and not (is_square or (tracer.is_dynamic(query, 2) and tracer.is_dynamic(key, 2))):
        raise RefusedError("its causal attention has keys that no query sees")
    q, k, v = map(tracer.value, (query, key, value))
    masking = None if mask is None else (tracer.value(mask), mask.dtype)
    y = _attention(
        q, k, v, masking, scale, causal, softcap, None if sinks is None else tracer.value(sinks)
    )
    tracer.is_causal |= causal
    batch, heads, queries, _ = query.shape
    return tracer.result(y, query.dtype, batch, queries, heads, value.shape[3])


def _attention(
    q: Value,
    k: Value,
    v: Value,
    masking: tuple[Value, torch.dtype] | None,
    scale: float | None,
    causal: bool,
    softcap: float | None,
    sinks: Value | None,
) -> Value:
    mask, mask_type = masking or (None, torch.bool)
    if mask is not None and sinks is not None and mask_type is not torch.bool:
        # transformers hides a key with the lowest finite number, but only -inf lets a kernel skip
        # it. The two differ for a query that sees nothing, unless a sink takes all of it.
        mask = ops.where(mask <= torch.finfo(mask_type).min, -torch.inf, mask)
    y = ops.attention(q, k, v, mask, scale, causal, softcap=softcap, sinks=sinks)
    return ops.transpose(y, [0, 2, 1, 3])


def may_keep_scores() -> bool:
    """Only the CPU's compiled code keeps none. A call that may not wait for it runs on Eigen."""
    engine = default_engine()
    return engine.target != "cpu" or engine.on_miss in ("background", "frozen")


@cache
def _graph(
    dtype: torch.dtype,
    sizes: tuple[int, int, int, int],
    of_mask: tuple[torch.dtype, int] | None,
    scale: float | None,
    causal: bool,
    softcap: float | None,
    of_sinks: torch.dtype | None,
) -> str:
    heads, key_heads, depth, value_depth = sizes
    graph = Graph()
    batch, queries, keys = map(graph.dynamic, ("batch", "queries", "keys"))
    q = graph.input("q", FROM_TORCH[dtype], [batch, heads, queries, depth])
    k = graph.input("k", FROM_TORCH[dtype], [batch, key_heads, keys, depth])
    v = graph.input("v", FROM_TORCH[dtype], [batch, key_heads, keys, value_depth])
    masking = None
    if of_mask:
        mask_type, mask_heads = of_mask
        mask = graph.input("mask", FROM_TORCH[mask_type], [batch, mask_heads, queries, keys])
        masking = mask, mask_type
    sinks = graph.input("sinks", FROM_TORCH[of_sinks], [heads]) if of_sinks else None
    graph.output("y", _attention(q, k, v, masking, scale, causal, softcap, sinks))
    return graph.text
