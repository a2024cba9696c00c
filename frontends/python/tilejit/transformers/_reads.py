"""Records which Python code a trace runs, and so which names it can have read.

Code with an effect that a graph would skip is stopped before it has that effect.
"""

import dis
import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch.nn.modules import module as torch_module
from transformers import PreTrainedConfig

from ..errors import RefusedError

HOOKS = ("_forward_hooks", "_forward_pre_hooks")
GLOBAL_HOOKS = tuple(f"_global{name}" for name in HOOKS)
OUTPUT_CAPTURING = "transformers.utils.output_capturing"  # Its hooks act only when they are asked.

# These only import, keep PyTorch's books, or compute ops that the tracer follows. Nothing that they
# call is recorded.
_TRUSTED = {f"{__package__}._tracer", "torch._tensor", "torch.nn.functional", "torch.overrides"}
_TRUSTED |= {"importlib._bootstrap", "torch._dynamo.mutation_guard", OUTPUT_CAPTURING}
# These only lead to a module's code or to its attributes, and the guards model them.
_MODULE_PLUMBING = ("__getattr__", "__init__", "_call_impl", "_wrapped_call_impl", "inner")
# These only rename a configuration's attributes, unless its layers have different ones.
_CONFIG_PLUMBING = {
    vars(base)["__getattribute__"].__code__
    for base in PreTrainedConfig.__mro__[:-1]
    if "__getattribute__" in vars(base)
}
_PER_LAYER = "_heterogeneity_spec"
# Code that uses one of these can read an attribute that it does not name.
_REFLECTION = {"AttributeError", "__dict__", "__getattribute__", "attrgetter", "dir", "getattr"}
_REFLECTION |= {"hasattr", "vars"}
_STORES = re.compile(r"(STORE|DELETE)_(ATTR|GLOBAL|SLICE|SUBSCR)")
_KERNEL_SELECTORS = ("use_kernelized_func.", "_create_func_module.", "CompileableContextVar.")
# In bytecode: getattr(a.b, "name"), with or without a constant or a variable as its default.
_MENTION = re.compile(r"'(?:get|has)attr';")
_PROBE = re.compile(
    r"LOAD_GLOBAL '(?:get|has)attr';LOAD_(?:FAST|DEREF)\w* '\w+';(?:LOAD_ATTR '\w+';)*"
    r"LOAD_CONST '(\w+)';(?:LOAD_(?:CONST|FAST)\w* [^;]*;)?(?:PRE)?CALL "
)
_LOADS = ("LOAD_CONST", "LOAD_DEREF", "LOAD_FAST")
_PURE_BUILTINS = re.compile(
    r"abs|all|any|callable|divmod|getattr|hasattr|isinstance|issubclass|iter|len|max|min|pow|round"
    r"|sorted|sum|vars"
)
_PURE_METHODS = re.compile(r"__contains__|__getitem__|copy|count|get|index|items|keys|values")
# A trace has modes of its own, so it would see another value than the call does.
_TORCH_STATE = re.compile(r"_?(is_(?!autocast)\w+_enabled|[gs]et_\w+)")


class SideEffectError(RefusedError):
    """The code has a hook or another effect, so that it must run at every call."""


class LayerIndex:
    """Stands in for a module's `layer_idx`, acts as that number, and notes whether it was used.

    Most layers only pass it to the cache. They can then share one trace.
    """

    def __init__(self, number: int) -> None:
        self.number, self.was_used = number, False

    def __index__(self) -> int:
        self.was_used = True
        return self.number

    def __getattr__(self, name: str) -> Any:
        return getattr(operator.index(self), name)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (self.number,)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # For isinstance.
        return int


def _as_number(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(operator.index(self), name)(
        *(operator.index(it) if type(it) is LayerIndex else it for it in args)
    )


for _name in vars(int).keys() - {"__doc__", "__getattribute__", "__index__", "__new__"}:
    if _name.startswith("__"):
        setattr(LayerIndex, _name, _as_number(_name))


class Reads:
    def __init__(self) -> None:
        self.names: set[str] = set()  # Every attribute and global that the code mentions.
        self.globals_of: dict[CodeType, dict[str, Any]] = {}  # For each function that ran.
        self.called: dict[int, torch.nn.Module] = {}  # By id, the modules whose hooks would run.
        self.probed: dict[int, set[str]] = {}  # By an object's id, names that it may lack.
        self.optional: set[str] = set()  # Names that any object may lack.
        self.uses_reflection = False  # Whether the code can read what it does not name.
        self.indices: dict[int, LayerIndex] = {}  # By their modules' ids.
        self.returned: LayerIndex | None = None  # The guards return this one after the weights.
        # A block has attention and experts in its graph. It never runs under torch.compile, or
        # while transformers captures outputs.
        self.is_block = False
        self._in_trusted: FrameType | None = None
        self._in_constructor: FrameType | None = None
        self._side_effect: str | None = None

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

    def note(self, function: Callable[..., Any]) -> None:
        """Have the guards cover what this function of ours reads."""
        self.globals_of[function.__code__] = function.__globals__
        self.names.update(names_in(function.__code__))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Record nothing meanwhile. It must be entered from trusted code."""
        sys.setprofile(None)
        trusted, self._in_trusted = self._in_trusted, None
        try:
            yield
        finally:
            self._in_trusted = trusted
            sys.setprofile(self._on_event)

    @contextmanager
    def watching_indices(self, root: torch.nn.Module) -> Iterator[None]:
        owners = [it for it in root.modules() if type(vars(it).get("layer_idx")) is int]
        for owner in owners:
            vars(owner)["layer_idx"] = self.indices[id(owner)] = LayerIndex(owner.layer_idx)
        try:
            yield
        finally:
            for owner in owners:
                vars(owner)["layer_idx"] = self.indices[id(owner)].number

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
            self._in_constructor
            or _is_plumbing(frame)
            or _selects_kernel(frame)
            or _is_pure(callee, frame)
        ):
            self._stop(f"{frame.f_code.co_qualname} calls {callee.__qualname__}")

    def _on_call(self, frame: FrameType) -> None:
        code = frame.f_code
        if code.co_name == "__init__":  # A constructor stores into an object that nobody has yet.
            self._in_constructor = self._in_constructor or frame
        file = frame.f_globals.get("__name__")
        if file in _TRUSTED or (self.is_block and file == "torch.compiler"):
            self._in_trusted = frame
            self.globals_of[code] = {}
        elif code in _CONFIG_PLUMBING and _is_uniform(config := frame.f_locals["self"]):
            name = frame.f_locals["key"]
            renamed = object.__getattribute__(config, "attribute_map").get(name, name)
            self.names.update((renamed, "attribute_map", _PER_LAYER))
            self.probed.setdefault(id(config), set()).update((renamed, _PER_LAYER))
        elif not _is_plumbing(frame):
            self.globals_of[code] = frame.f_globals
            self.names.update(names_in(code), [code.co_name])
            if _selects_kernel(frame):
                return
            optional = _optional_names(code)
            self.uses_reflection |= optional is None
            self.optional.update(optional or ())
            if not self._in_constructor and _stores(code):
                self._stop(f"{code.co_qualname} assigns to an attribute, an item or a global")
        elif code.co_name == "_wrapped_call_impl":
            module = frame.f_locals["self"]
            self.called[id(module)] = module
            self.names.add("forward")
            hooks = [getattr(module, name) for name in HOOKS]
            if any(map(has_other_hooks, hooks) if self.is_block else hooks):
                self._stop(f"'{self._name_of(module, frame)}' has a hook")
            if any(getattr(torch_module, name) for name in GLOBAL_HOOKS):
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


def has_other_hooks(hooks: dict[int, Any]) -> bool:
    """Whether there is a hook besides those with which transformers captures outputs."""
    return any(getattr(hook, "__module__", None) != OUTPUT_CAPTURING for hook in hooks.values())


def _selects_kernel(frame: FrameType) -> bool:
    """The package `kernels` wraps attention's `forward`, and undoes all that it does there."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package == "kernels" and frame.f_code.co_qualname.startswith(_KERNEL_SELECTORS)


@cache
def _optional_names(code: CodeType) -> list[str] | None:
    """The strings that the code gives getattr and hasattr, or None if it has other reflection."""
    used = _REFLECTION.intersection([*names_in(code), code.co_name])
    if not used:
        return []
    steps = "".join(f"{it.opname} {it.argval!r};" for it in dis.get_instructions(code))
    probes = _PROBE.findall(steps)
    is_plain = used <= {"getattr", "hasattr"} and len(probes) == len(_MENTION.findall(steps))
    return probes if is_plain and probes else None


def _is_uniform(config: object) -> bool:
    return _PER_LAYER not in object.__getattribute__(config, "__dict__")


def _is_plumbing(frame: FrameType) -> bool:
    if frame.f_code in _CONFIG_PLUMBING:
        return _is_uniform(frame.f_locals["self"])
    if frame.f_globals is vars(torch_module):
        return frame.f_code.co_name in _MODULE_PLUMBING
    return frame.f_globals.get("__package__") == __package__


@cache
def _stores(code: CodeType) -> bool:
    steps, own = list(dis.get_instructions(code)), _own_keywords(code)
    for place, step in enumerate(steps):
        if step.opname == "STORE_SUBSCR" and own:
            target, key = steps[place - 2 : place]
            is_simple = key.opname in _LOADS and not (key.is_jump_target or step.is_jump_target)
            if is_simple and target.opname == "LOAD_FAST" and target.argval == own:
                continue
        if _STORES.fullmatch(step.opname):
            return True
        if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            return True
    return False


@cache
def _own_keywords(code: CodeType) -> str | None:
    """The name of the function's `**kwargs`. That dict is new at each call, so it may change."""
    name = inspect.getargs(code).varkw
    is_rebound = any(
        it.opname.startswith("STORE") and it.argval == name for it in dis.get_instructions(code)
    )
    return None if is_rebound else name


def _is_pure(builtin: Any, caller: FrameType) -> bool:
    """Whether a function in C depends only on its arguments, and leaves them as they are."""
    name, owner = builtin.__name__, builtin.__self__
    if isinstance(owner, torch.Tensor | str | tuple | float | int | frozenset):
        return True  # The tracer judges a tensor's methods.
    if isinstance(owner, dict | list | set):
        is_own = owner is caller.f_locals.get(_own_keywords(caller.f_code) or "")
        return is_own or bool(_PURE_METHODS.fullmatch(name)) or (name == "pop" and not owner)
    library = owner.__name__ if isinstance(owner, ModuleType) else builtin.__module__ or ""
    if library.partition(".")[0] == "torch":
        return not _TORCH_STATE.fullmatch(name)
    return library == "math" or (library == "builtins" and bool(_PURE_BUILTINS.fullmatch(name)))
