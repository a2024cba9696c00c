"""Takes a model's calls of "sdpa", or of its own eager function if "sdpa" cannot serve it."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from types import BuiltinFunctionType
from typing import Any

import torch
from torch.nn.modules.module import _global_forward_hooks
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ..errors import RefusedError
from ._attention_graph import FLOATS, attend, fits
from ._plans import is_dense_on_cpu, needs_own_code
from ._reads import has_other_hooks
from ._tracer import Tracer, this_thread

# With "sdpa" in its name, transformers refuses it for the models that sdpa would get wrong.
ATTENTION = "tilejit_sdpa"
# The families whose eager function is attention with `module.sinks`, or with a `softcap`.
WITH_SINKS = ("gpt_oss", "granite_swa", "granitemoe_swa", "mimo_v2_flash")
WITH_SOFTCAP = ("gemma2", "vaultgemma")
EAGER_FILES = {f"transformers.models.{it}.modeling_{it}": it for it in WITH_SINKS + WITH_SOFTCAP}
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
    """Marks a module whose attention is ours. The attention's name stays, as models compare it."""

    _tilejit_guarded = ()  # So that layers which are alike pass the same guards.

    def __init__(self, eager_file: str | None = None) -> None:
        self._eager_file = eager_file
        if eager_file is None:
            if AttentionInterface()["sdpa"] is sdpa_attention_forward:
                AttentionInterface.register("sdpa", _sdpa)
        elif _has_stock_eager(eager_file):
            file: Any = import_module(eager_file)
            has_sinks = EAGER_FILES[eager_file] in WITH_SINKS
            file.eager_attention_forward = _Eager(file.eager_attention_forward, has_sinks)

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        # So that a process that loads a pickled model registers too.
        return _Taken, (self._eager_file,)


def take(module: torch.nn.Module) -> None:
    vars(module)["_tilejit_attention"] = _Taken(_eager_file(module))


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
            if file := _eager_file(module):
                is_ours = isinstance(import_module(file).eager_attention_forward, _Eager)
                is_known = is_ours or _has_stock_eager(file)
                yield name, module, None if is_known else "its eager function has been replaced"
            elif chosen not in ("sdpa", ATTENTION):
                yield name, module, f"its attention is {chosen!r}, and not 'sdpa'"
            elif ALL_ATTENTION_FUNCTIONS["sdpa"] not in (sdpa_attention_forward, _sdpa):
                yield name, module, "another function has been registered as 'sdpa'"
            else:
                yield name, module, None
        elif [part for part in module.modules() if _is_attention(type(part))] == [module]:
            yield name, module, "it attends with its own code, and not through 'sdpa'"


def _eager_file(module: torch.nn.Module) -> str | None:
    file = type(module).__module__
    chosen = getattr(getattr(module, "config", None), "_attn_implementation", None)
    return file if file in EAGER_FILES and chosen == "eager" else None


def _has_stock_eager(file: str) -> bool:
    names = vars(import_module(file))
    return getattr(names["eager_attention_forward"], "__globals__", None) is names


def _is_attention(kind: type) -> bool:
    return kind.__name__.endswith(("Attention", "Attention2")) or _uses_interface(kind)


def _uses_interface(kind: type) -> bool:
    if issubclass(kind, PreTrainedModel):
        return False
    methods = (member for base in kind.__mro__[:-2] for member in vars(base).values())
    codes = (inspect.unwrap(it).__code__ for it in methods if inspect.isfunction(it))
    return any("ALL_ATTENTION_FUNCTIONS" in code.co_names for code in codes)


def _sdpa(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    if (tracer := this_thread.tracer) is not None:
        return tracer.aside(_join, tracer, _attend_as_sdpa, module, *args, **kwargs)
    forward = attention_forward if is_taken(module) else sdpa_attention_forward
    return forward(module, *args, **kwargs)


def _join(tracer: Tracer, attend: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Add a call to the graph of the layer that is being traced."""
    tracer.reads.names |= {"_tilejit_attention", "is_causal", "sinks"}
    tracer.reads.probed.setdefault(id(module), set()).update(("_tilejit_attention", "is_causal"))
    tracer.reads.note(_has_stock_kernel)
    is_ours = tracer.reads.is_block and not tracer.rows and is_taken(module)
    y = attend(module, *args, **kwargs) if is_ours else None
    if y is None:
        raise RefusedError("its attention stays with PyTorch")
    return y, None


def _has_stock_kernel() -> bool:
    return type(torch.nn.functional.scaled_dot_product_attention) is BuiltinFunctionType


def _is_plain_call(module: torch.nn.Module, dropout: float, scaling: Any, more: Any) -> bool:
    return not (
        torch.compiler.is_compiling()
        or (needs_own_code(module) and this_thread.tracer is None)
        or dropout
        or not isinstance(scaling, float | int | None)
        or more.get("output_attentions")
    )


def attention_forward(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """As transformers' "sdpa", to which it leaves what its graph lacks."""
    y = None if this_thread.tracer is not None else _attend_as_sdpa(module, *args, **kwargs)
    return sdpa_attention_forward(module, *args, **kwargs) if y is None else (y, None)


def _attend_as_sdpa(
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
) -> torch.Tensor | None:
    mask = attention_mask
    if (
        _is_plain_call(module, dropout, scaling, more)
        and not others
        and all(given is None or name in IGNORED_ARGUMENTS for name, given in more.items())
        and _has_stock_kernel()
        and fits(query, key, value, mask)
    ):
        queries, keys = query.shape[2], key.shape[2]
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if not causal or mask is not None or queries == 1:
            return attend(query, key, value, mask, scaling)
        # In PyTorch the first query sees the first key, so a static cache's later keys are unseen.
        # A traced layer checks at each call that there are none.
        if queries <= keys:
            if this_thread.tracer is None:
                key, value = key[:, :, :queries], value[:, :, :queries]
            return attend(query, key, value, None, scaling, causal=True)
    return None


class _Eager:
    """Stands in a family's file for its eager function, which still serves the other models."""

    def __init__(self, stock: Any, has_sinks: bool) -> None:
        self._stock = stock
        self._has_sinks = has_sinks

    def __call__(self, module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        y = None
        if (tracer := this_thread.tracer) is not None and len(args) == 4:
            tracer.reads.names |= {"_output_attentions", "output_attentions"}
            return tracer.aside(_join, tracer, self._attend, module, *args, kwargs)
        if is_taken(module) and len(args) == 4:
            y = self._attend(module, *args, kwargs)
        return self._stock(module, *args, **kwargs) if y is None else (y, None)

    def _attend(
        self, module: Any, query: Any, key: Any, value: Any, mask: Any, more: dict[str, Any]
    ) -> torch.Tensor | None:
        scaling = more.get("scaling")
        sinks, softcap = (module.sinks, None) if self._has_sinks else (None, more.get("softcap"))
        if (
            _is_plain_call(module, more.get("dropout", 0), scaling, more)
            and not _may_want_weights(module)
            and scaling is not None
            and fits(query, key, value, mask)
            and (mask is None or mask.is_floating_point())  # It would add a bool.
            and (sinks is None or _are_sinks(sinks, heads=query.shape[1]))
            and (softcap is None or (isinstance(softcap, float | int) and 0 < softcap < torch.inf))
        ):
            return attend(query, key, value, mask, scaling, softcap=softcap, sinks=sinks)
        return None


def _are_sinks(sinks: Any, heads: int) -> bool:
    return is_dense_on_cpu(sinks) and sinks.dtype in FLOATS and sinks.shape == (heads,)


def _may_want_weights(module: Any) -> bool:
    """An eager function also returns the softmax, which a hook can read. We compute none."""
    hooks = module._forward_hooks, _global_forward_hooks
    return bool(module.config.output_attentions) or any(map(has_other_hooks, hooks))
