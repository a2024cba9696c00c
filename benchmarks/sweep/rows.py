"""The cases of ops over rows and columns, and of routing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.sorting import by_argsort, by_packing
from benchmarks.sweep.elementwise import simple
from benchmarks.sweep.problem import FLOATS, NUMBERS, Case, Draw, Problem

RANKED = (*FLOATS, "i32")
SUMMED = (*FLOATS, "i32", "i8")
EXPERTS = 32


def _sum_type(x: torch.Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.int32


def _reductions(prefix: str, axis: int, rows: str) -> Iterator[Case]:
    """`rows` is graph text whose last axis is the `axis` of x."""

    def case(name: str, types: tuple[str, ...], pytorch: Any, numpy: Any) -> Case:
        as_column = lambda x: pytorch(x, axis)[:, None]  # noqa: E731
        body = f"row_{name}({rows})"
        return simple(f"{prefix}_{name}", types, body, as_column, lambda x: numpy(x, axis)[:, None])

    yield case(
        "sum",
        SUMMED,
        lambda x, axis: x.sum(axis, dtype=_sum_type(x)),
        lambda x, axis: x.sum(axis, dtype=np.int32 if x.dtype.kind == "i" else None),
    )
    yield case("mean", FLOATS, torch.mean, np.mean)
    yield case("max", NUMBERS, torch.amax, np.max)
    yield case("min", NUMBERS, torch.amin, np.min)
    yield case("argmax", RANKED, torch.argmax, np.argmax)


def _mean_pooling(draw: Draw) -> Problem:
    x = draw.laid_out(draw.dense(4, draw.m // 4, draw.n))
    way = [lambda x: x.mean(1)[..., None]]
    return Problem("row_mean(transpose(x))", {"x": x}, way, way)


def _norm(name: str, draw: Draw) -> Problem:
    inputs = {"x": draw.matrix(), "gamma": draw.dense(draw.n)}
    pytorch = [lambda x, gamma: getattr(functional, name)(x, gamma.shape, gamma, eps=1e-5)]
    return Problem(f"{name}(x, gamma, eps=1e-5)", inputs, pytorch)


def _quantized(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x = x.float()
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().to(torch.int8), scale


def _quantize(draw: Draw) -> Problem:
    body = "q, scale = quantize(x)\noutput q, scale"
    return Problem(body, {"x": draw.matrix()}, [_quantized], tolerance=1 / 126)


def _best(choices: tuple[int, ...], draw: Draw) -> Problem:
    """The best k of each row, where k is one of `choices`; or with none, all of them."""
    k = min(draw.random.choice(choices), draw.n // 2) if choices else draw.n
    if draw.large and k > 8:
        draw.m = max(draw.m // 8, 1)  # PyTorch takes 50 ns for each value that it sorts.
    op = f"topk(x, k={k})" if choices else "sort(x, descending=true)"
    pytorch = [lambda x: x.topk(k)] + [lambda x: x.max(-1, keepdim=True)] * (k == 1)
    numpy = [partial(by_argsort, k=k)] + [partial(by_packing, k=k)] * (draw.dtype != "f16")

    def reference(x: torch.Tensor) -> list[torch.Tensor]:
        return [each[:, :k] for each in x.sort(descending=True, stable=True)]

    return Problem(f"v, i = {op}\noutput v, i", {"x": draw.matrix()}, pytorch, numpy, reference)


def _rope(draw: Draw) -> Problem:
    tokens = max(draw.m * draw.n // 1024, 1)
    inputs = {"x": draw.laid_out(draw.dense(tokens, 8, 128)), "at": draw.ids(200, tokens)}
    frequencies = 10000 ** (-torch.arange(64) / 64)

    def turned(x: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        angles = at[:, None, None] * frequencies
        (a, b), cos, sin = x.chunk(2, -1), angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)

    return Problem("rope(x, at)", inputs, [turned])


def _route(draw: Draw) -> Problem:
    experts = draw.about(draw.random.choice((32, 128, 256)))
    # No two logits of a row are so close that rounding could tie their scores.
    logits = draw.permutations(draw.m * draw.n // 8 // experts, experts) / 32
    body = "weights, ids = route(logits, k=8)\noutput weights, ids"
    return Problem(body, {"logits": draw.laid_out(logits)}, [lambda x: x.softmax(-1).topk(8)])


def _dispatch(draw: Draw) -> Problem:
    body = f"rows, groups = dispatch(x, ids, experts={EXPERTS})\n"
    body += "sizes = group_sizes(groups)\noutput rows, sizes"

    def dispatched(x: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        slots = ids.flatten()
        return x.index_select(0, slots.argsort(stable=True) // 2), slots.bincount(None, EXPERTS)

    return Problem(body, {"x": draw.matrix(), "ids": draw.ids(EXPERTS, draw.m, 2)}, [dispatched])


def _combine(draw: Draw) -> Problem:
    tokens = draw.m // 4
    inputs = {"rows": draw.laid_out(draw.dense(4 * tokens, draw.n))}
    inputs |= {"ids": draw.ids(EXPERTS, tokens, 4), "weights": draw.dense(tokens, 4)}
    body = f"unused, groups = dispatch(weights, ids, experts={EXPERTS})\n"
    body += "output y = combine(rows, groups, weights)"

    def combined(rows: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        places = ids.flatten().argsort(stable=True).argsort().view(ids.shape)
        return functional.embedding_bag(places, rows, mode="sum", per_sample_weights=weights)

    return Problem(body, inputs, [combined])


def cases() -> Iterator[Case]:
    yield from _reductions("row", 1, "x")
    yield from (c._replace(layouts=("dense",)) for c in _reductions("column", 0, "transpose(x)"))
    yield Case("mean_pooling", FLOATS, _mean_pooling)
    running = (lambda x: x.cumsum(1, dtype=_sum_type(x)), lambda x: x.cumsum(1))
    yield simple("cumsum", SUMMED, "cumsum(x)", *running)
    for name in ("softmax", "log_softmax"):
        yield simple(name, FLOATS, f"{name}(x)", partial(getattr(torch, name), dim=1))
    down = partial(torch.softmax, dim=0)
    yield simple("column_softmax", FLOATS, "transpose(softmax(transpose(x)))", down)
    for name in ("rms_norm", "layer_norm"):
        yield Case(name, FLOATS, partial(_norm, name))
    yield Case("quantize", FLOATS, _quantize)
    yield Case("topk_1", RANKED, partial(_best, (1,)))
    yield Case("topk", RANKED, partial(_best, (2, 8, 50, 1000)))
    yield Case("sort", RANKED, partial(_best, ()))
    yield Case("rope", FLOATS, _rope)
    yield Case("route", ("f32",), _route)
    yield Case("dispatch", FLOATS, _dispatch)
    yield Case("combine", FLOATS, _combine)
