"""Sizes that differ from call to call, as a trace sees them.

A sample tensor has a large prime for each such size, so the shape of any result tells which of them
it is made of. The traced code never sees those numbers, and so cannot depend on them.
"""

from typing import Any, NoReturn

import torch

from ..errors import RefusedError

DIM_SAMPLES = (1009, 1013, 1019)  # For a graph's named dimensions.
ROW_SAMPLES = (1021, 1031, 1033, 1039, 1049)  # For leading axes that a graph takes as one.


def refuse_size(*_: object, **__: object) -> NoReturn:
    raise RefusedError("what it computes depends on the number of rows")


class Hidden(torch.SymInt):  # type: ignore[misc]
    """Stands for such a size. It can only be multiplied, and given back as part of a shape."""

    def __init__(self, sample: int) -> None:
        self.sample = sample

    def __mul__(self, other: object) -> "Hidden":
        factor = other.sample if isinstance(other, Hidden) else other
        return Hidden(self.sample * factor) if type(factor) is int else refuse_size()

    __rmul__ = __mul__
    __bool__ = __eq__ = __float__ = __format__ = __hash__ = __index__ = __ne__ = refuse_size
    node = property(refuse_size)  # The other methods of SymInt, and PyTorch's ops, read this.


def revealed(given: Any) -> Any:
    """A size or a shape, with the samples' numbers."""
    if isinstance(given, tuple | list):
        return [revealed(size) for size in given]
    return given.sample if isinstance(given, Hidden) else given


def bounded_axes(index: Any, rank: int) -> list[int]:
    """The axes of which `tensor[index]` may take only a part."""
    parts = [it for it in (index if isinstance(index, tuple) else (index,)) if it is not None]
    axes, shift = [], 0
    for place, part in enumerate(parts):
        if part is ...:
            shift = rank - len(parts)
        elif isinstance(part, slice) and not (part.start is part.stop is part.step is None):
            axes.append(place + shift)
    return axes
