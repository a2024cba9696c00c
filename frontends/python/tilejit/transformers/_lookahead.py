"""Lets the first layer of a decode step run the layers that will follow it.

A layer's weights push everything else out of the processor's caches, so Python between two layers
runs several times as slowly as it does in one stretch. The first layer therefore checks the guards
of all, and launches their graphs back to back. Each later call then finds its result on its input,
and takes it if the call is the one that was foreseen. Until then the cache shows nothing of it.

The guards are then checked early. So this is only for a loop in transformers' own code over layers
with no hooks, where nothing of the user's runs from one layer to the next.
"""

import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.modules import module as torch_module

from ._cache import Append
from ._plans import plans_of
from ._reads import has_other_hooks

_RESULT = "_tilejit_next"


class Foreseen(NamedTuple):
    """A call that has been computed."""

    module: torch.nn.Module
    others: tuple[Any, ...]  # From `others_of`.
    kept: object  # The arguments whose ids those are.
    y: torch.Tensor
    append: Append | None


class _Latest(threading.local):
    """This thread's latest call: its module, and the ids of its result and other arguments."""

    call: tuple[weakref.ref[torch.nn.Module], int, tuple[Any, ...]] | None = None


_latest = _Latest()


def others_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Identifies all of a call's arguments but the first."""
    return *kwargs, *map(id, args[1:]), *map(id, kwargs.values())


def is_in_plain_loop(module: torch.nn.Module) -> bool:
    """Whether transformers' own code is calling the module, and no hook runs around that call."""
    frame: Any = sys._getframe(1)
    while (
        frame.f_globals is vars(torch_module) or frame.f_globals.get("__package__") == __package__
    ):
        frame = frame.f_back
    caller: str = frame.f_globals.get("__name__", "")
    return caller.startswith("transformers.models.") and not _has_hooks(module)


def _has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or (module._forward_hooks and has_other_hooks(module._forward_hooks))
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
    )


def take(module: torch.nn.Module, x: torch.Tensor, others: tuple[Any, ...]) -> torch.Tensor | None:
    """Learn which layer this call follows, and return its result if that has been computed."""
    foreseen: Foreseen | None = vars(x).pop(_RESULT, None)
    if _latest.call is not None:
        before, result, others_before = _latest.call
        if result == id(x) and others_before == others and (previous := before()) is not None:
            plans_of(previous).successor = weakref.ref(module)
    if foreseen is None or foreseen.module is not module or foreseen.others != others:
        return None
    if x._version or not (foreseen.append is None or foreseen.append.is_current()):
        return None
    if foreseen.append:
        foreseen.append.commit()
    note(module, foreseen.y, others)
    return foreseen.y


def note(module: torch.nn.Module, y: torch.Tensor, others: tuple[Any, ...]) -> None:
    _latest.call = weakref.ref(module), id(y), others


def successors(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The layers that followed it last time. Each must do so again to be foreseen once more."""
    while True:
        plans = plans_of(module)
        link, plans.successor = plans.successor, None
        if link is None or (successor := link()) is None or _has_hooks(successor):
            return
        yield (module := successor)


def leave(x: torch.Tensor, foreseen: Foreseen) -> None:
    """Keep a result with its input, so that it is freed with that if the call never comes."""
    vars(x)[_RESULT] = foreseen
