"""Records which Python code a trace runs, and so which names it can have read.

Code with an effect that a graph would skip is stopped before it has that effect.
"""

import dis
import re
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch.nn.modules import module as torch_module

from ..errors import RefusedError

HOOKS = ("_forward_hooks", "_forward_pre_hooks")
GLOBAL_HOOKS = tuple(f"_global{name}" for name in HOOKS)

# These only import, keep PyTorch's books, or compute ops that the tracer follows. Nothing that they
# call is recorded.
_TRUSTED = {f"{__package__}._tracer", "torch._tensor", "torch.nn.functional", "torch.overrides"}
_TRUSTED |= {"importlib._bootstrap", "torch._dynamo.mutation_guard"}
# These only lead to a module's code or to its attributes, and the guards model them.
_MODULE_PLUMBING = ("__getattr__", "__init__", "_call_impl", "_wrapped_call_impl")
# Code that uses one of these can read an attribute that it does not name.
_REFLECTION = {"AttributeError", "__dict__", "__getattribute__", "attrgetter", "dir", "getattr"}
_REFLECTION |= {"hasattr", "vars"}
_STORES = re.compile(r"(STORE|DELETE)_(ATTR|GLOBAL|SLICE|SUBSCR)")
_PURE_BUILTINS = re.compile(
    r"abs|all|any|callable|divmod|getattr|hasattr|isinstance|issubclass|iter|len|max|min|pow|round"
    r"|sorted|sum|vars"
)
_PURE_METHODS = re.compile(r"__contains__|__getitem__|copy|count|get|index|items|keys|values")
# A trace has modes of its own, so it would see another value than the call does.
_TORCH_STATE = re.compile(r"_?(is_(?!autocast)\w+_enabled|[gs]et_\w+)")


class SideEffectError(RefusedError):
    """The code has a hook or another effect, so that it must run at every call."""


class Reads:
    def __init__(self) -> None:
        self.names: set[str] = set()  # Every attribute and global that the code mentions.
        self.globals_of: dict[CodeType, dict[str, Any]] = {}  # For each function that ran.
        self.called: dict[int, torch.nn.Module] = {}  # By id, the modules whose hooks would run.
        self._in_trusted: FrameType | None = None
        self._in_constructor: FrameType | None = None
        self._side_effect: str | None = None

    @property
    def uses_reflection(self) -> bool:
        return not _REFLECTION.isdisjoint(self.names)

    def record(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call `function`. This replaces the thread's profiler, so use a thread that has none."""
        self.names.update(function.__code__.co_names)
        sys.setprofile(self._on_event)
        try:
            result = function(*args)
        finally:
            sys.setprofile(None)
            self._in_trusted = self._in_constructor = None
        if self._side_effect:  # The code caught the exception.
            raise SideEffectError(self._side_effect)
        return result

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "return":
            if frame is self._in_trusted:
                self._in_trusted = None
            if frame is self._in_constructor:
                self._in_constructor = None
        elif self._in_trusted:
            return
        elif event == "call":
            self._on_call(frame)
        elif event == "c_call" and not (
            self._in_constructor or _is_plumbing(frame) or _is_pure(callee)
        ):
            self._stop(f"{frame.f_code.co_qualname} calls {callee.__qualname__}")

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == "__init__":  # A constructor stores into an object that nobody has yet.
            self._in_constructor = self._in_constructor or frame
        if frame.f_globals.get("__name__") in _TRUSTED:
            self._in_trusted = frame
            self.globals_of[code] = {}
        elif not _is_plumbing(frame):
            self.globals_of[code] = frame.f_globals
            self.names.update(names_in(code), [code.co_name])
            if not self._in_constructor and _stores(code):
                self._stop(f"{code.co_qualname} assigns to an attribute, an item or a global")
        elif code.co_name == "_wrapped_call_impl":
            module = frame.f_locals["self"]
            self.called[id(module)] = module
            self.names.add("forward")
            if any(getattr(module, hooks) for hooks in HOOKS):
                self._stop(f"'{self._name_of(module, frame)}' has a hook")
            if any(getattr(torch_module, hooks) for hooks in GLOBAL_HOOKS):
                self._stop("every module has a hook")

    @staticmethod
    def _name_of(module: torch.nn.Module, frame: FrameType) -> str:
        parent = frame.f_back.f_locals.get("self") if frame.f_back else None
        children = parent.named_modules() if isinstance(parent, torch.nn.Module) else ()
        return next((name for name, child in children if child is module), type(module).__name__)

    def _stop(self, cause: str) -> None:
        self._side_effect = f"{cause}, which a graph would skip"
        raise SideEffectError(self._side_effect)


def names_in(code: CodeType) -> list[str]:
    """The names in the code, and the strings that it may pass to getattr."""
    return [*code.co_names, *(it for it in code.co_consts if type(it) is str and it.isidentifier())]


def _is_plumbing(frame: FrameType) -> bool:
    if frame.f_globals is vars(torch_module):
        return frame.f_code.co_name in _MODULE_PLUMBING
    return frame.f_globals.get("__package__") == __package__


@cache
def _stores(code: CodeType) -> bool:
    return any(
        _STORES.fullmatch(it.opname)
        or (it.opname == "STORE_DEREF" and it.argval in code.co_freevars)
        for it in dis.get_instructions(code)
    )


def _is_pure(builtin: Any) -> bool:
    """Whether a function in C depends only on its arguments, and leaves them as they are."""
    name, owner = builtin.__name__, builtin.__self__
    if isinstance(owner, torch.Tensor | str | tuple | float | int | frozenset):
        return True  # The tracer judges a tensor's methods.
    if isinstance(owner, dict | list | set):
        return bool(_PURE_METHODS.fullmatch(name)) or (name == "pop" and not owner)
    library = owner.__name__ if isinstance(owner, ModuleType) else builtin.__module__ or ""
    if library.partition(".")[0] == "torch":
        return not _TORCH_STATE.fullmatch(name)
    return library == "math" or (library == "builtins" and bool(_PURE_BUILTINS.fullmatch(name)))
