"""Integer codes and zero points, from the orders in which checkpoints pack them."""

from typing import Any

from . import _native
from ._arrays import library_of, view
from .dtypes import BY_CODE, stored_as


def from_checkpoint(words: Any, layout: str, order: Any = None) -> Any:
    """A copy of one stored matrix, as `linear` takes it: codes [N, K] or zero points [N, groups].

    `layout` is a name such as "gptq" or "awq_zeros". Codes of 4 bits come as bytes, to be declared
    `i4`. With an int32 `order`, column j of the result is the stored column order[j].
    """
    stored = view(words, "words")
    code, shape = _native.converted_type(layout, stored)
    result = library_of(words).empty(*stored_as(BY_CODE[code], shape))
    columns = None if order is None else view(order, "order")
    _native.convert(layout, stored, columns, view(result, "result", BY_CODE[code], writable=True))
    return result
