"""Puts a function of ours in front of one module's `forward`."""

import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from ._plans import needs_own_code

# Takes the module and the call's arguments. Returns None to have the module's own code run.
Runner: TypeAlias = Callable[[torch.nn.Module, tuple[Any, ...], dict[str, Any]], Any]


def install(module: torch.nn.Module, runner: Runner) -> None:
    forward = _Forward(module, runner)
    vars(module).update(forward=forward, __reduce_ex__=_Reducer(module, runner))


def uninstall(module: torch.nn.Module) -> None:
    for name in ("forward", "__reduce_ex__"):
        if isinstance(vars(module).get(name), _Attached):
            del vars(module)[name]


def has_foreign_forward(module: torch.nn.Module) -> bool:
    return not isinstance(vars(module).get("forward"), _Forward | None)


class _Attached:
    """An attribute that refers to its module weakly, as a cycle would keep the weights alive."""

    __slots__ = ("_module", "_runner")
    _tilejit_guarded = ("_module",)  # So that layers which are alike pass the same guards.

    def __init__(self, module: torch.nn.Module, runner: Runner) -> None:
        self._module = weakref.ref(module)
        self._runner = runner

    def __reduce__(self) -> tuple[type, tuple[Any, Runner]]:
        return type(self), (self._module(), self._runner)


class _Forward(_Attached):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module()
        if module is None:
            raise ReferenceError("this forward's module was deleted; keep the module, and call it")
        result = None if needs_own_code(module) else self._runner(module, args, kwargs)
        return type(module).forward(module, *args, **kwargs) if result is None else result


class _Reducer(_Attached):
    """The module's `__reduce_ex__`. Without it, a shallow copy would run the original."""

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        module: Any = self._module()
        state = dict(module.__getstate__())
        del state["__reduce_ex__"]
        is_installed = isinstance(state.get("forward"), _Forward)
        if is_installed:
            del state["forward"]
        return _new_module, (type(module), self._runner if is_installed else None), state


def _new_module(kind: type[torch.nn.Module], runner: Runner | None) -> torch.nn.Module:
    module = object.__new__(kind)
    if runner:
        install(module, runner)
    return module
