"""Lets a graph append to transformers' dynamic cache in place.

The cache's own `update` copies all the keys at each step. We leave it views of longer tensors, and
write the next keys after their end. No value that a view has ever shown is written again.
"""

import weakref
from typing import Any, NamedTuple

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

MIN_ROOM = 128  # In keys. A longer cache grows by a quarter.

# The code that we stand in for. A subclass or a patch may do more.
_STOCK = {kind: kind.update for kind in (DynamicCache, DynamicLayer, DynamicSlidingWindowLayer)}


class Half(NamedTuple):
    """The keys or the values, which are [batch, heads, keys, depth]."""

    dtype: torch.dtype
    heads: int
    depth: int


class _Room(NamedTuple):
    keys: weakref.ref[torch.Tensor]  # The views that we left. The room is only after these.
    values: weakref.ref[torch.Tensor]
    spare: int
    layout: tuple[int, tuple[Half, Half]]


_rooms: weakref.WeakKeyDictionary[Any, _Room] = weakref.WeakKeyDictionary()


def is_stock(owner: Any) -> bool:
    kind = type(owner)
    return kind in _STOCK and kind.update is _STOCK[kind] and "update" not in vars(owner)


class Append(NamedTuple):
    """Keys and values whose last rows a graph is to fill. The cache is as it was until `commit`."""

    layer: Any
    before: torch.Tensor | None  # The layer's keys.
    keys: torch.Tensor
    values: torch.Tensor
    tokens: int
    spare: int
    layout: tuple[int, tuple[Half, Half]]

    def is_current(self) -> bool:
        return self.layer.keys is self.before

    def commit(self) -> None:
        layer, _, keys, values, tokens, spare, layout = self
        if not layer.is_initialized:
            layer.lazy_initialization(keys, values)
        if layer.is_sliding:
            layer.cumulative_length += tokens
            kept = slice(1 - layer.sliding_window, None)
            keys, values = keys[:, :, kept], values[:, :, kept]
        layer.keys, layer.values = keys, values
        _rooms[layer] = _Room(weakref.ref(keys), weakref.ref(values), spare, layout)


def begin_append(
    cache: Any, index: int, batch: int, tokens: int, halves: tuple[Half, Half], may_copy: bool
) -> Append | None:
    """Returns None if only the cache's own code can update this layer of it, or if the layer has no
    room and may not be copied."""
    if cache.offloading:
        return None
    if cache.layer_class_to_replicate is not None:
        while len(cache.layers) <= index:
            cache.layers.append(cache.layer_class_to_replicate())
    if not 0 <= index < len(cache.layers):
        return None
    layer = cache.layers[index]
    if not is_stock(layer) or (layer.is_sliding and layer.record_past):
        return None
    keys, values, layout = layer.keys, layer.values, (batch, halves)
    room = _rooms.get(layer)
    if (
        room is not None
        and keys is not None
        and room.keys() is keys
        and room.values() is values
        and room.layout == layout
        and room.spare > tokens  # A view with nothing after it is dense, and needs other code.
    ):
        longer = _lengthened(keys, tokens), _lengthened(values, tokens)
        return Append(layer, keys, *longer, tokens, room.spare - tokens, layout)
    if not may_copy:
        return None
    past = keys.shape[-2] if layer.is_initialized and keys.numel() else 0
    spare = max(MIN_ROOM, (past + tokens) // 4)
    moved = []
    for old, (dtype, heads, depth) in zip((keys, values), halves, strict=True):
        if past and not (_is_plain(old, dtype) and old.shape == (batch, heads, past, depth)):
            return None
        new = torch.zeros((batch, heads, past + tokens + spare, depth), dtype=dtype, device="cpu")
        if past:
            new[:, :, :past] = old
        moved.append(new[:, :, : past + tokens])
    return Append(layer, keys, moved[0], moved[1], tokens, spare, layout)


def _lengthened(view: torch.Tensor, tokens: int) -> torch.Tensor:
    batch, heads, keys, depth = view.shape
    return view.as_strided((batch, heads, keys + tokens, depth), view.stride())


def _is_plain(tensor: torch.Tensor, dtype: torch.dtype) -> bool:
    needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
    return type(tensor) is torch.Tensor and tensor.dtype is dtype and not needs_gradient
