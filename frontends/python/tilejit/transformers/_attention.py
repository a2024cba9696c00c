"""Attention as a layer of experts: each head of keys and values is one."""

import inspect
from collections.abc import Iterator
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .. import ops
from .._tensors import FROM_TORCH
from ..dtypes import DType
from ..graph import Graph, Size
from ..torch import run_checked
from ._plans import is_dense_on_cpu, needs_own_code

# With "sdpa" in its name, transformers refuses it for the models that sdpa would get wrong.
ATTENTION = "tilejit_sdpa"
# A call keeps all its scores, so queries go in parts. A part skips the keys that come after it.
QUERIES_IN_A_PART = 64
MAX_SCORES = 1 << 23  # Of all parts. With many more, PyTorch's fused kernel is faster.
MAX_BATCH = 8  # Each size of batch is a graph of its own, and compiles.
# Finite, so that the softmax of a row that sees no key is not NaN.
HIDDEN_SCORE = -1e30
# Models pass these on, and they mean nothing to "sdpa": the mask already holds the window.
IGNORED_ARGUMENTS = frozenset(
    {
        "cache_position",
        "logits_to_keep",
        "num_items_in_batch",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "sliding_window",
        "use_cache",
    }
)


class _Taken:
    """Marks a module whose calls of "sdpa" are ours. Its name stays, as models compare it."""

    def __init__(self) -> None:
        if AttentionInterface()["sdpa"] is sdpa_attention_forward:
            AttentionInterface.register("sdpa", _sdpa)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Taken, ()  # So that a process that loads a pickled model registers too.


def take(module: torch.nn.Module) -> None:
    vars(module)["_tilejit_attention"] = _Taken()


def release(module: torch.nn.Module) -> None:
    vars(module).pop("_tilejit_attention", None)


def is_taken(module: object) -> bool:
    return "_tilejit_attention" in getattr(module, "__dict__", ())


def survey(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, str | None]]:
    """The model's attention modules, each with any reason why we cannot take it."""
    for name, module in model.named_modules():
        if _uses_interface(type(module)):
            config = getattr(module, "config", None)
            chosen = getattr(config, "_attn_implementation", None)
            if chosen not in ("sdpa", ATTENTION):
                yield name, module, f"its attention is {chosen!r}, and not 'sdpa'"
            elif ALL_ATTENTION_FUNCTIONS["sdpa"] not in (sdpa_attention_forward, _sdpa):
                yield name, module, "another function has been registered as 'sdpa'"
            else:
                yield name, module, None
        elif [part for part in module.modules() if _is_attention(type(part))] == [module]:
            yield name, module, "it attends with its own code, and not through 'sdpa'"


def _is_attention(kind: type) -> bool:
    return kind.__name__.endswith(("Attention", "Attention2")) or _uses_interface(kind)


def _uses_interface(kind: type) -> bool:
    if issubclass(kind, PreTrainedModel):
        return False
    methods = (member for base in kind.__mro__[:-2] for member in vars(base).values())
    codes = (inspect.unwrap(it).__code__ for it in methods if inspect.isfunction(it))
    return any("ALL_ATTENTION_FUNCTIONS" in code.co_names for code in codes)


def _sdpa(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    attend = attention_forward if is_taken(module) else sdpa_attention_forward
    return attend(module, *args, **kwargs)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    *others: Any,
    **more: Any,
) -> tuple[torch.Tensor, None]:
    """As transformers' "sdpa", to which it leaves long prompts and what its graph lacks."""
    mask = attention_mask
    if (
        torch.compiler.is_compiling()
        or needs_own_code(module)
        or dropout
        or others
        or not isinstance(scaling, float | int | None)
        or more.get("output_attentions")  # "sdpa" warns that it gives none.
        or not all(given is None or name in IGNORED_ARGUMENTS for name, given in more.items())
        or type(torch.nn.functional.scaled_dot_product_attention) is not BuiltinFunctionType
        or not _fits(query, key, value, mask)
    ):
        left: tuple[torch.Tensor, None] = sdpa_attention_forward(
            module, query, key, value, mask, dropout, scaling, is_causal, *others, **more
        )
        return left

    batch, heads, queries, depth = query.shape
    _, key_heads, keys, _ = key.shape
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    is_causal = is_causal and mask is None and queries > 1
    if is_causal:
        mask = torch.ones(queries, min(queries, keys), dtype=torch.bool, device="cpu").tril_()
    scale = depth**-0.5 if scaling is None else float(scaling)
    sizes = batch, heads, key_heads, depth, value.shape[-1]
    graph = _graph(FROM_TORCH[query.dtype], *sizes, scale, mask is not None)
    ids, key, value = _key_heads(batch, heads, key_heads), key.flatten(0, 1), value.flatten(0, 1)
    if queries == 1 and mask is None:
        return run_checked(graph, [query, ids, key, value]), None

    parts = []
    for start in range(0, queries, QUERIES_IN_A_PART):
        stop = min(start + QUERIES_IN_A_PART, queries)
        seen = min(stop, keys) if is_causal else keys
        part = query[:, :, start:stop]
        inputs = [part, ids.expand(-1, -1, stop - start, -1), key[:, :seen], value[:, :seen]]
        if mask is not None:
            inputs.append(mask.expand(batch, heads, queries, -1)[:, :, start:stop, :seen])
        parts.append(run_checked(graph, inputs))
    return torch.cat(parts, dim=1), None


def _fits(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
) -> bool:
    if not all(map(is_dense_on_cpu, (query, key, value))):
        return False
    of_query, of_key, of_value = query.shape, key.shape, value.shape
    if not len(of_query) == len(of_key) == len(of_value) == 4:
        return False
    batch, heads, queries, depth = of_query
    _, key_heads, keys, _ = of_key
    return (
        query.dtype in (torch.float32, torch.bfloat16, torch.float16)
        and query.dtype is key.dtype is value.dtype
        and batch <= MAX_BATCH
        and 0 < batch * heads * queries * keys <= MAX_SCORES
        and of_key == (batch, key_heads, keys, depth)
        and of_value == (batch, key_heads, keys, of_value[3])
        and heads % key_heads == 0
        and (
            mask is None
            or (is_dense_on_cpu(mask) and mask.dtype is torch.bool and mask.shape[-1:] == (keys,))
        )
    )


@cache
def _key_heads(batch: int, heads: int, key_heads: int) -> torch.Tensor:
    with torch.inference_mode(False):
        ids = torch.arange(batch * heads, dtype=torch.int32, device="cpu") // (heads // key_heads)
        return ids.view(batch, heads, 1, 1)


@cache
def _graph(
    dtype: DType,
    batch: int,
    heads: int,
    key_heads: int,
    depth: int,
    value_depth: int,
    scale: float,
    masked: bool,
) -> str:
    graph = Graph()
    queries, keys = graph.dynamic("queries"), graph.dynamic("keys")
    each_query: list[Size] = [batch, heads, queries]
    q = graph.input("q", dtype, [*each_query, depth])
    ids = graph.input("ids", DType.i32, [*each_query, 1])
    k = graph.input("k", dtype, [batch * key_heads, keys, depth])
    v = graph.input("v", dtype, [batch * key_heads, keys, value_depth])
    # The ids ascend, so the rows stay in their order.
    rows, groups = ops.dispatch(q, ids, batch * key_heads)
    scores = ops.linear(rows, k, groups=groups) * scale
    if masked:
        mask = graph.input("mask", DType.boolean, [*each_query, keys])
        each_row = ops.reshape(mask, [batch * heads * queries, keys])
        # A row that sees no key gives zeros, as in PyTorch.
        shares = ops.where(each_row, ops.softmax(ops.where(each_row, scores, HIDDEN_SCORE)), 0.0)
    else:
        shares = ops.softmax(scores)
    mixed = ops.combine(ops.matmul(shares, v, groups=groups), groups)
    graph.output("y", ops.transpose(mixed, [0, 2, 1, 3]))
    return graph.text
