"""Finds the quantized matrices in a checkpoint's files, and the parameters that they stand for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import safe_open
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from .. import _quantized
from .._quantized import Weight
from ..errors import RefusedError
from . import _formats
from ._experts import is_registered

# As in `q_proj.weight_scale`, or for a stack of experts `down_proj_scales` and plain `down_proj`.
_STACKED = re.compile(r"(.*\.experts\.(?:gate_up|up|down)_proj)(?:_(?!bias)(\w+))?")
_OF_CACHE = ("k_scale", "q_scale", "v_scale")  # The cache stays in floats.
_NARROW = ("F8", "F4", "I8", "U8", "I32")  # Types of safetensors that only codes have.
_STACKING = {"MergeModulelist", "Concatenate"}
_EXPERT = re.compile(r"experts\.(\d+)\.")
_PARTS = {
    "gate_proj.weight": ("gate_up_proj", 0),
    "up_proj.weight": ("gate_up_proj", 1),
    "down_proj.weight": ("down_proj", 0),
}


@dataclass
class Target:
    """The matrices that make up one parameter: by part, then by expert. Each is its stem."""

    stems: dict[int, dict[int | None, str]] = field(default_factory=lambda: defaultdict(dict))


class Checkpoint:
    def __init__(self, files: Sequence[str], settings: _formats.Settings) -> None:
        if not files or not all(str(file).endswith(".safetensors") for file in files):
            raise RefusedError("its files are not safetensors")
        self._settings = settings
        self._files = ExitStack()
        # By a matrix's stem, and then by the tensor's name: its file and its key.
        self._stored: dict[str, dict[str, tuple[Any, str]]] = defaultdict(dict)
        for path in files:
            # A mapped file's pages would stay resident beside the stacks that are copied from them.
            file = self._files.enter_context(safe_open(path, framework="pt", backend="pread"))
            for key in file.keys():  # noqa: SIM118  It is no dict.
                stacked = _STACKED.fullmatch(key)
                stem, name = stacked.groups("weight") if stacked else key.rpartition(".")[::2]
                self._stored[stem][name] = file, key

    def close(self) -> None:
        self._files.close()

    def targets(self, model: Any) -> dict[str, Target]:
        """By the names of the model's parameters. Matrices of parts that it lacks are left out."""
        conversions = get_model_conversion_mapping(model)
        renamings = [it for it in conversions if isinstance(it, WeightRenaming)]
        converters = [it for it in conversions if isinstance(it, WeightConverter)]
        by_pattern = {pattern: it for it in converters for pattern in it.source_patterns}
        parameters, prefix = model.state_dict(), model.base_model_prefix
        targets: dict[str, Target] = defaultdict(Target)
        for stem in filter(self._is_quantized, self._stored):
            stored = self._stored[stem]
            key = stem if "blocks" in stored else stored.get("weight", (None, f"{stem}.weight"))[1]
            name, pattern = rename_source_key(key, renamings, converters, prefix, parameters)
            number, part = _EXPERT.search(stem), 0
            if name not in parameters:
                place = _place_among_experts(name, model)
                if place is None:
                    continue
                name, part = place
            elif pattern is not None:
                steps = {type(it).__name__ for it in by_pattern[pattern].operations}
                if not (number and steps <= _STACKING):
                    raise RefusedError(f"'{stem}' is quantized, but the model rearranges it")
                part = by_pattern[pattern].source_patterns.index(pattern)
            expert = int(number[1]) if number and parameters[name].dim() == 3 else None
            targets[name].stems[part][expert] = stem
        return dict(targets)

    def read(self, target: Target, shape: torch.Size) -> list[Weight]:
        """The parts of a parameter that would have this shape, as [.., rows, columns]."""
        parts = []
        for _, stems in sorted(target.stems.items()):
            if None in stems:
                parts.append(self._read(stems[None], shape[-1]))
            elif stems.keys() == set(range(shape[0])):
                experts = [self._read(stems[it], shape[-1]) for it in range(shape[0])]
                parts.append(_quantized.stack(experts))
            else:
                raise RefusedError(f"only {len(stems)} of its {shape[0]} experts are quantized")
        found = (*parts[0].shape[:-2], sum(it.shape[-2] for it in parts), parts[0].shape[-1])
        if found != shape:
            raise RefusedError(f"its quantized matrices make {list(found)}, not {list(shape)}")
        return parts

    def is_blocks(self, target: Target) -> bool:
        """Whether it is gpt-oss's MXFP4, which is [experts, rows, columns] in any model."""
        return "blocks" in self._stored.get(target.stems[0].get(None, ""), ())

    def _read(self, stem: str, columns: int) -> Weight:
        stored = self._stored[stem]
        used = stored.keys() - {"bias", *_formats.UNUSED, *_OF_CACHE}
        if unknown := used.difference(_formats.SCALES, _formats.OTHERS):
            raise RefusedError(f"the tensor '{stem}.{min(unknown)}' is not read")
        tensors = {name: stored[name][0].get_tensor(stored[name][1]) for name in used}
        return _formats.read(self._settings, tensors, columns)

    def _is_quantized(self, stem: str) -> bool:
        stored = self._stored[stem]
        if not stored.keys().isdisjoint(("blocks", "qweight", "weight_packed")):
            return True
        if "weight" not in stored:
            return False
        file, key = stored["weight"]
        if file.get_slice(key).get_dtype().startswith(_NARROW):
            return True
        if not stored.keys().isdisjoint(("weight_scale", "weight_scale_inv")):
            raise RefusedError(f"'{stem}' has scales, but was saved without being compressed")
        return False


def _place_among_experts(name: str, model: Any) -> tuple[str, int] | None:
    """The parameter and its part, for one expert's matrix in a family that publishes them stacked.

    Returns None if the model has no such module, as for a layer that predicts further tokens.
    """
    number = _EXPERT.search(name)
    if number is None:
        return None
    path, matrix = f"{name[: number.start()]}experts", name[number.end() :]
    try:
        experts = model.get_submodule(path)
    except AttributeError:
        return None
    is_plain = is_registered(experts) and experts.has_gate and experts.is_concatenated
    if not is_plain or experts.has_bias or matrix not in _PARTS:
        raise RefusedError(
            f"'{name}' is quantized, but {type(experts).__name__} has another layout"
        )
    parameter, part = _PARTS[matrix]
    return f"{path}.{parameter}", part


def ignored_keys(targets: dict[str, Target]) -> set[str]:
    """Patterns for the keys that we read, or that mean nothing to us."""
    names = {*_formats.SCALES, *_formats.UNUSED, *_formats.OTHERS, *_OF_CACHE} - {"weight"}
    any_format = {rf"[._]({'|'.join(names)})$", rf"{_EXPERT.pattern}\w+\.weight$"}
    return any_format | {f"^{re.escape(name)}$" for name in targets}
