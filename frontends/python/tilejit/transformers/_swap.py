"""Runs a model's experts, linear layers, dense MLPs, norms and attention on tilejit."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ..errors import RefusedError
from . import _attention, _experts, _forward
from ._blocks import is_block, is_decoder_layer, run_block
from ._layers import is_layer, run_layer, try_layer
from ._plans import Refusal, forget_plans, logger


@dataclass
class Swapped:
    """What `swap` did, by the names of the model's modules."""

    swapped: list[str] = field(default_factory=list)  # Each runs as one graph.
    refused: dict[str, str] = field(default_factory=dict)  # Why each stays with PyTorch.
    attention: list[str] = field(default_factory=list)  # Their attention runs on tilejit.
    # Decoder layers and blocks of experts. Each is one graph for the calls that can be traced.
    blocks: list[str] = field(default_factory=list)


def swap(
    model: torch.nn.Module, *, attention: bool = True, blocks: bool = True, strict: bool = False
) -> Swapped:
    """Run the model's experts, linear layers, dense MLPs and norms on tilejit, with no copies.

    With `attention`, tilejit also computes the model's attention. With `blocks`, a decoder layer
    or a block of experts runs as one graph if it can. What cannot be run stays PyTorch's, and is
    named in the result and in the log. With `strict`, such a layer raises RefusedError, as experts
    on transformers' registry always do. The model is then unchanged.
    """
    result = Swapped()
    for name, module, refusal in _try_out("", model):
        if not refusal:
            result.swapped.append(name)
            continue
        reason = f"tilejit cannot run {type(module).__name__}: {refusal.reason}"
        if strict or (_experts.is_registered(module) and not refusal.is_dynamic):
            raise RefusedError(f"{name}: {reason}")
        result.refused[name] = reason

    registered = [module for module in model.modules() if _experts.is_registered(module)]
    for module in registered:  # They share a configuration, so all read it before it changes.
        vars(module).setdefault(_experts.REPLACED, module.config._experts_implementation)
    for module in registered:
        module.config._experts_implementation_internal = _experts.IMPLEMENTATION
    for name in result.swapped:
        _take(model.get_submodule(name))
    if attention:
        for name, module, why_not in _attention.survey(model):
            if why_not:
                result.refused[name] = f"tilejit cannot run {type(module).__name__}: {why_not}"
            else:
                _attention.take(module)
                result.attention.append(name)
    for name, module in model.named_modules() if blocks else ():
        is_free = name not in result.swapped and not _forward.has_foreign_forward(module)
        if is_free and is_block(module) and (attention or not is_decoder_layer(module)):
            _forward.install(module, run_block)
            result.blocks.append(name)
    for name, reason in result.refused.items():
        logger.warning("%s stays with PyTorch. %s", name, reason)
    return result


def unswap(model: torch.nn.Module) -> None:
    """Undo `swap`."""
    for module in model.modules():
        forget_plans(module)
        _forward.uninstall(module)
        _attention.release(module)
        if _experts.REPLACED in vars(module):
            before = vars(module).pop(_experts.REPLACED)
            if module.config._experts_implementation == _experts.IMPLEMENTATION:
                module.config._experts_implementation_internal = before


def _take(module: torch.nn.Module) -> None:
    if _experts.is_llama4(module):
        _forward.install(module, _experts.run_llama4)
    elif is_layer(module):
        # An MLP's parts are taken too, for the calls in which it runs its own code.
        for part in module.modules():
            if is_layer(part) and not _forward.has_foreign_forward(part):
                _forward.install(part, run_layer)
        # Its guards see that change. torch.export can use a trace, but not make one.
        try_layer(module)


def _try_out(
    name: str, module: torch.nn.Module
) -> Iterator[tuple[str, torch.nn.Module, Refusal | None]]:
    """Each module that `swap` is meant for, unless it is part of one that runs."""
    if _is_candidate(module):
        forget_plans(module)
        refusal = _refusal(module)
        yield name, module, refusal
        if not refusal:
            return
    for child_name, child in module.named_children():
        yield from _try_out(f"{name}.{child_name}" if name else child_name, child)


def _is_candidate(module: torch.nn.Module) -> bool:
    if _experts.is_registered(module):
        return True
    holds_experts = any(map(_experts.is_registered, module.modules()))
    return not holds_experts and (is_layer(module) or _experts.is_unregistered(module))


def _refusal(module: torch.nn.Module) -> Refusal | None:
    if _experts.is_registered(module):
        return _experts.try_experts(module)
    if _forward.has_foreign_forward(module):
        return Refusal("'forward' has a hook, which a graph would skip")
    if _experts.is_llama4(module):
        return _experts.try_experts(module)
    return try_layer(module) if is_layer(module) else Refusal(_experts.UNREGISTERED)
