"""Guards: a generated function that tells whether all that a trace read is still as it was.

The guards cover what can be reached from the module, and from the globals and closures of the code
that ran, by the names that this code mentions. They follow those paths again at each call, and so
hold no module and no tensor. A tensor is guarded by its type and shape: the graph reads its values.
"""

import logging
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeAlias, cast

import torch
from torch._subclasses import FakeTensor
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrize

from .._tensors import PLAIN
from ..errors import RefusedError
from ._reads import GLOBAL_HOOKS, HOOKS, LayerIndex, Reads, has_other_hooks, names_in

# Takes the module. Returns the graph's weights and any layer's index, or None if a guard fails.
Check: TypeAlias = Callable[[torch.nn.Module], list[Any] | None]

MAX_LINES = 4000  # More guards would take longer than the module's own code.
PLAIN_OR_FAKE = PLAIN | {FakeTensor}  # torch.export puts fake tensors in place of plain ones.

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = vars(torch.nn.Module()).keys() - {"training"} | {"__reduce_ex__", "_tilejit_plans"}
_VARIABLE = re.compile(r"(?<![\w.'])(?:module|v\d+)\b")
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Guards:
    """Writes the function. A `source` is an expression in it, and gives the value beside it."""

    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self._lines: list[str] = []
        self._constants: list[object] = []
        # By id, the variable of each object. The object is kept, so that no other takes its id.
        self._seen: dict[int, tuple[str, object]] = {}

    def cover(self, module: torch.nn.Module) -> None:
        """Guard all that was read. Raises RefusedError at something that cannot be guarded."""
        if self._reads.called:
            for hooks in GLOBAL_HOOKS:
                live = getattr(torch_module, hooks)
                self._require_empty_as(self._constant(live), live)
        self._seen[id(module)] = "module", module
        self._guard_module("module", module, is_root=True)
        for code, namespace in self._reads.globals_of.items():
            self._guard_names(namespace, names_in(code))

    def compile(self, weights: Iterable[torch.Tensor] | None = None, again: bool = False) -> Check:
        """With `again`, it is for a module that comes right after one that passed, and leaves out
        what the two share: classes, functions, globals and the configuration."""
        variables = []
        for weight in weights or ():
            if id(weight) not in self._seen:
                raise RefusedError("it finds a weight in a way that cannot be guarded")
            variables.append(self._seen[id(weight)][0])
        if weights is not None and self._reads.returned is not None:
            if id(self._reads.returned) not in self._seen:
                raise RefusedError("it finds its layer's index in a way that cannot be guarded")
            variables.append(self._seen[id(self._reads.returned)][0])
        constants = {f"c{index}": value for index, value in enumerate(self._constants)}
        lines = [*self._lines, f"return [{', '.join(variables)}]"]
        return _define(_about_module(lines) if again else lines, constants)

    def _guard(self, source: str, value: Any) -> None:
        if len(self._lines) > MAX_LINES:
            self._lines.clear()
            raise RefusedError("it reads too many objects to check them at each call")
        kind = type(value)
        if value is None or kind in (bool, torch.dtype) or _is_free_builtin(value):
            self._require(f"{source} is {self._constant(value)}")
        elif kind in (int, float, str, bytes, torch.device, torch.Size):
            now, then = self._bind(source), self._constant(value)
            self._require(f"{now} is {then} or type({now}) is type({then}) and {now} == {then}")
        elif id(value) in self._seen:
            self._require(f"{source} is {self._seen[id(value)][0]}")
        else:
            variable = self._bind(source)
            self._seen[id(value)] = variable, value
            self._guard_object(variable, value)

    def _guard_object(self, source: str, value: Any) -> None:
        if isinstance(value, torch.nn.Module):
            self._guard_module(source, value)
        elif isinstance(value, torch.Tensor):
            self._guard_tensor(source, value)
        elif isinstance(value, FunctionType):
            self._guard_function(source, value)
        elif (parts := _parts_of(type(value))) is not None:
            self._guard_type(source, value)
            for name in parts:
                self._guard(f"{source}.{name}", getattr(value, name))
        elif isinstance(value, weakref.ref):
            self._guard_type(source, value)
            self._guard(f"{source}()", value())
        elif isinstance(value, dict | list | tuple | set):
            self._guard_type(source, value)
            self._guard_items(source, value)
            self._guard_attributes(source, value)
        else:
            constant = self._constant(value)
            self._require(f"{source} is {constant}")
            if isinstance(value, type):
                self._guard_class(value)
            elif isinstance(value, ModuleType):
                self._guard_names(vars(value), self._reads.names)
            elif _hides_state(value):
                raise RefusedError(f"it reads a {type(value).__name__}, which cannot be guarded")
            elif not isinstance(value, logging.Logger):  # It leads to every other logger.
                self._guard_attributes(constant, value)

    def _guard_module(self, source: str, module: torch.nn.Module, is_root: bool = False) -> None:
        kind = type(module)
        if parametrize.is_parametrized(module):
            # PEFT parametrizes a module anew for each call, which makes a new subclass.
            self._require(f"type({source}).__base__ is {self._constant(kind.__base__)}")
            self._require(f"vars(type({source})).keys() == {self._constant(set(vars(kind)))}")
            if read := self._reads.names & module.parametrizations.keys():
                raise RefusedError(f"'{min(read)}' is parametrized")
            kind = kind.__bases__[0]
        else:
            self._guard_type(source, module)
        # The root's own `forward` and hooks have run by the time that the guards do.
        skipped = {"forward"} if is_root else set()
        state = self._guard_attributes(source, module, kind, skipped)
        if id(module) in self._reads.called:
            for hooks in (*HOOKS, "_compiled_call_impl"):
                now, then = f"{state}.get({hooks!r})", getattr(module, hooks)
                if hooks in HOOKS and self._reads.is_block:
                    now = f"({now} and {self._constant(has_other_hooks)}({now}))"
                    then = has_other_hooks(then)
                self._require_empty_as(now, then)
        for registry in _REGISTRIES:
            members = getattr(module, registry)
            if self._reads.uses_reflection:
                self._guard(f"{state}[{registry!r}]", members)
                continue
            self._require_absent(f"{state}[{registry!r}]", self._reads.optional - members.keys())
            for name in sorted(self._reads.names & members.keys()):
                self._require(f"{name!r} not in {state}")
                self._guard(f"{state}[{registry!r}][{name!r}]", members[name])

    def _guard_tensor(self, source: str, tensor: torch.Tensor) -> None:
        kinds = PLAIN_OR_FAKE if type(tensor) in PLAIN else {type(tensor)}
        self._require(f"type({source}) in {self._constant(kinds)}")
        self._require(f"{source}.shape == {self._constant(tensor.shape)}")
        for name in ("dtype", "is_cpu", "layout"):
            self._require(f"{source}.{name} is {self._constant(getattr(tensor, name))}")
        if (
            self._reads.uses_reflection
            or self._reads.optional
            or self._reads.names & {*vars(tensor)}
        ):
            self._guard_attributes(source, tensor, object)

    def _guard_function(self, source: str, function: FunctionType) -> None:
        self._guard_type(source, function)
        self._require(f"{source}.__code__ is {self._constant(function.__code__)}")
        if not self._reads.globals_of.get(function.__code__):
            return
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                self._guard(f"{source}.{name}", defaults)
        for index, cell in enumerate(function.__closure__ or ()):
            self._guard(f"{source}.__closure__[{index}].cell_contents", cell.cell_contents)
        self._guard_names(vars(function), self._reads.names)

    def _guard_items(self, source: str, container: Any) -> None:
        if isinstance(container, dict | set):
            self._require(f"[*{source}] == {self._constant([*container])}")
            if isinstance(container, set):
                return
            source, container = f"dict.values({source})", dict.values(container)
        items = self._bind(f"[*{source}]")
        self._require(f"len({items}) == {len(container)}")
        for index, item in enumerate(container):
            self._guard(f"{items}[{index}]", item)

    def _guard_attributes(
        self, source: str, value: Any, kind: type | None = None, skipped: Iterable[str] = ()
    ) -> str:
        """Returns the variable of the object's `__dict__`, if it has one."""
        inherited = self._guard_class(kind or type(value))
        for name, member in inherited.items():
            if isinstance(member, MemberDescriptorType):
                self._guard(f"getattr({source}, {name!r}, None)", getattr(value, name, None))
        if not hasattr(value, "__dict__"):
            return ""
        state, own = self._bind(f"{source}.__dict__"), vars(value)
        names = self._reads.names
        if self._reads.uses_reflection:
            self._require(f"{state}.keys() == {self._constant(set(own))}")
            names = names | (own.keys() - _BOOKKEEPING)
        for name in sorted(names.difference(skipped)):
            if name == "layer_idx" and id(value) in self._reads.indices:
                self._guard_index(f"{state}[{name!r}]", self._reads.indices[id(value)])
            elif name in own:
                self._guard(f"{state}[{name!r}]", own[name])
        probed = self._reads.probed.get(id(value), set()) | self._reads.optional
        self._require_absent(state, (inherited.keys() | probed).difference(own, skipped))
        return state

    def _require_absent(self, namespace: str, names: set[str]) -> None:
        if names:
            self._require(" and ".join(f"{name!r} not in {namespace}" for name in sorted(names)))

    def _guard_index(self, source: str, index: LayerIndex) -> None:
        variable = self._bind(source)
        self._seen[id(index)] = variable, index
        self._require(f"type({variable}) is int")
        if index.was_used:
            self._guard(variable, index.number)

    def _guard_class(self, kind: type) -> dict[str, object]:
        """Returns the members of the class, and of its bases, that the code can have used."""
        used: dict[str, object] = {}
        for base in kind.__mro__:
            if base.__flags__ & _IMMUTABLE_TYPE:
                continue
            members = vars(base)
            names = [
                name
                for name in sorted(self._reads.names & members.keys() - {"__dict__"})
                if self._can_have_mattered(members[name])
            ]
            used = {name: members[name] for name in names} | used
            if id(base.__mro__) not in self._seen:  # The class's own id stands for a variable.
                self._seen[id(base.__mro__)] = "", base
                self._require(f"len({self._constant(members)}) == {len(members)}")
                self._guard_names(members, names)
        return used

    def _can_have_mattered(self, member: object) -> bool:
        if not isinstance(member, FunctionType):
            return True
        return member.__code__ in self._reads.globals_of

    def _guard_names(self, namespace: Any, names: Iterable[str]) -> None:
        found = sorted(namespace.keys() & names)
        source = self._constant(namespace) if found else ""
        for name in found:
            self._guard(f"{source}[{name!r}]", namespace[name])

    def _guard_type(self, source: str, value: object) -> None:
        self._require(f"type({source}) is {self._constant(type(value))}")

    def _require_empty_as(self, source: str, value: object) -> None:
        self._require(source if value else f"not {source}")

    def _require(self, condition: str) -> None:
        self._lines.append(f"if not ({condition}): return None")

    def _bind(self, source: str) -> str:
        variable = f"v{len(self._lines)}"
        self._lines.append(f"{variable} = {source}")
        return variable

    def _constant(self, value: object) -> str:
        self._constants.append(value)
        return f"c{len(self._constants) - 1}"


def _parts_of(kind: type) -> tuple[str, ...] | None:
    """The attributes that tell objects of this class apart, if their identity does not matter."""
    return _WRAPPERS.get(kind, getattr(kind, "_tilejit_guarded", None))


def _is_free_builtin(value: object) -> bool:
    return isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None)


def _hides_state(value: object) -> bool:
    """Whether the object can change with no change to its attributes, as an array can."""
    if isinstance(value, threading.local):
        return True
    if isinstance(value, BuiltinFunctionType):
        return not isinstance(value.__self__, type)
    return not (isinstance(value, Hashable) or hasattr(value, "__dict__"))


def _about_module(lines: list[str]) -> list[str]:
    """The lines that depend on which module is checked, and those that bind their variables."""
    own, kept = {"module"}, set()
    names = [_VARIABLE.findall(line) for line in lines]
    bound = {found[0]: place for place, found in enumerate(names) if lines[place].startswith("v")}
    for place, found in enumerate(names):
        if not own.isdisjoint(found) or place == len(lines) - 1:
            kept.add(place)
            own.update(found[:1] if lines[place].startswith("v") else ())
    for place in reversed(range(len(lines))):
        if place in kept:
            kept.update(bound[name] for name in names[place] if name in bound)
    return [lines[place] for place in sorted(kept)]


def _define(lines: list[str], constants: dict[str, object]) -> Check:
    body = "".join(f"  {line}\n" for line in lines)
    scope = dict(constants)
    # A path that no longer leads anywhere is a guard that fails.
    exec(f"def check(module):\n try:\n{body} except Exception: return None", scope)
    return cast(Check, scope.pop("check"))
