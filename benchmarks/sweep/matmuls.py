"""The cases of matmuls, with every type of weight, and of attention."""

import functools
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional

import tilejit as tj
from benchmarks.sweep.problem import FLOATS, Case, Draw, Problem, Quantized, Way
from tilejit.dtypes import BLOCKS, DType

FORMATS = [str(dtype) for dtype in BLOCKS if dtype != DType.e8m0]
SEPARATE_SCALES = ("i4", "e2m1", "e4m3")
ROWS = {"one": (1,), "few": (2, 4, 8), "many": (32, 64, 128)}
# The rounding of activations to 8 bits, or of attention's weights to bf16.
COARSE = 0.02


def _sizes(draw: Draw, rows: str) -> tuple[int, int, int]:
    """M, N and K."""
    sides = (128, 256, 512) if not draw.large else (512, 1024) if rows == "many" else (1024, 2048)
    m = draw.random.choice(ROWS[rows])
    n, k = (draw.about(draw.random.choice(sides)) for _ in range(2))
    return m if m == 1 else draw.about(m), n, k


def _in_f32(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return (x.float() @ w.float()).to(x.dtype)


def _plain(op: str, x_type: str, rows: str, draw: Draw) -> Problem:
    """The layout is the weight's."""
    m, n, k = _sizes(draw, rows)
    w = draw.laid_out(draw.dense(*((n, k) if op == "linear" else (k, n))))
    inputs = {"x": draw.dense(m, k, dtype=x_type), "w": w}

    def on_k_by_n(way: Way) -> Way:
        return (lambda x, w: way(x, w.T)) if op == "linear" else way

    ways: list[Way] = [torch._int_mm] if x_type == "i8" else []
    # Where PyTorch has no kernel for f16, its own matmul of many rows takes seconds.
    if x_type == draw.dtype != "i8" and (x_type, rows) != ("f16", "many"):
        ways.append(torch.matmul)
    if "i8" != x_type != draw.dtype or x_type in ("f16", "bf16"):
        ways.append(_in_f32)
    pytorch = [on_k_by_n(way) for way in ways]
    # PyTorch's kernel for these types wants dense rows of whole vectors.
    rows_of_w = w if op == "linear" else w.T
    if (x_type, draw.dtype) == ("bf16", "i8") and rows_of_w.is_contiguous() and k % 16 == 0:
        ones = torch.ones(n, dtype=torch.bfloat16)
        pytorch.append(lambda x, _: torch._weight_int8pack_mm(x, rows_of_w, ones))
    numpy = [on_k_by_n(np.matmul)] * (x_type == draw.dtype == "f32")  # Only those reach BLAS.
    reference = on_k_by_n(lambda x, w: x.double() @ w.double())
    return Problem(f"{op}(x, w)", inputs, pytorch, numpy, reference)


def _left_layouts(draw: Draw) -> Problem:
    m, n, k = _sizes(draw, "many")
    inputs = {"x": draw.laid_out(draw.dense(m, k)), "w": draw.dense(n, k), "b": draw.dense(n)}
    return Problem("linear(x, w, bias=b)", inputs, [functional.linear])


def _batched(draw: Draw) -> Problem:
    m, n, k = (draw.about(draw.random.choice((16, 32, 64, 128))) for _ in range(3))
    batch = 64 if draw.large else 8
    inputs = {"a": draw.dense(batch, m, k), "b": draw.laid_out(draw.dense(batch, k, n))}
    numpy = [np.matmul] * (draw.dtype == "f32")
    return Problem("matmul(a, b)", inputs, [torch.matmul], numpy)


def _grouped(draw: Draw) -> Problem:
    m, n, k = _sizes(draw, "many")
    inputs = {"x": draw.dense(m // 4, k), "ids": draw.ids(8, m // 4, 2)}
    inputs["w"] = draw.laid_out(draw.dense(8, n // 2, k))
    body = "rows, groups = dispatch(x, ids, experts=8)\noutput y = linear(rows, w, groups=groups)"

    def by_expert(x: torch.Tensor, ids: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        slots = ids.flatten()
        parts = x[slots.argsort(stable=True) // 2].split(slots.bincount(None, 8).tolist())
        return torch.cat([part @ own.T for part, own in zip(parts, w, strict=True) if len(part)])

    return Problem(body, inputs, [by_expert])


def _attention(queries: int, draw: Draw) -> Problem:
    keys = draw.about((2048 if draw.large else 256) // (1 if queries == 1 else 4))
    inputs = {"q": draw.dense(1, 8, queries, 64) / 4}
    inputs |= {name: draw.laid_out(draw.dense(1, 2, keys, 64)) for name in "kv"}
    pytorch = [partial(functional.scaled_dot_product_attention, enable_gqa=True)]
    return Problem("attention(q, k, v)", inputs, pytorch, tolerance=COARSE * (draw.dtype == "bf16"))


@functools.cache
def _sane_blocks(format: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Runs of random blocks whose values are finite and of moderate size, and those values.

    The fallback decodes them. `./dev check-formats` compares its decoders with other people's.
    """
    values, size = BLOCKS[DType(format)]
    run = max(values, 32)
    shape, generator = (4096, run // values * size), torch.Generator().manual_seed(0)
    stored = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    text = f"input w: {format}[4096, {run}]\noutput y = cast(w, f32)"
    decoded = tj.Function(text, tj.Engine("eigen", threads=1))(stored)
    largest = decoded.abs().amax(1)
    sane = (largest > 0.01) & (largest < 1000)
    return stored[sane], decoded[sane]


def _quantized(draw: Draw, rows: int, width: int) -> Quantized:
    stored, decoded = _sane_blocks(draw.dtype)
    run = decoded.shape[1]
    chosen = draw.ids(len(stored), rows, max(width // run, 1))
    values = decoded[chosen].flatten(1)
    return Quantized(draw.dtype, tuple(values.shape), stored[chosen].flatten(1), values)


def _quantized_linear(draw: Draw) -> Problem:
    """Neither NumPy nor PyTorch reads these types, so the fallback is the only peer."""
    m, n, k = _sizes(draw, draw.random.choice(list(ROWS)))
    w = _quantized(draw, n, k)
    inputs = {"x": draw.dense(m, w.shape[1], dtype="f32"), "w": w}
    quantizes = draw.dtype != "e4m3" and draw.random.random() < 0.5
    options = ", quantize_x=true" * quantizes
    if draw.dtype in SEPARATE_SCALES:
        inputs["s"] = draw.dense(n, w.shape[1] // 32, dtype="f32", positive=True)
        options += ", w_scale=s, block=[1, 32]"

    def reference(x: torch.Tensor, w: torch.Tensor, s: torch.Tensor | None = None) -> torch.Tensor:
        return x @ (w if s is None else w * s.repeat_interleave(32, 1)).T

    return Problem(f"linear(x, w{options})", inputs, [], [], reference, COARSE * quantizes)


def _embedding(draw: Draw) -> Problem:
    table = draw.random.choice(("w", "cast(w, f32)"))
    inputs = {"w": _quantized(draw, 2048, 1024), "ids": draw.ids(2048, 512 if draw.large else 16)}
    return Problem(f"gather({table}, ids)", inputs, [], [], lambda w, ids: w[ids])


def cases() -> Iterator[Case]:
    pairs = [(same, same) for same in ("f32", "bf16", "f16", "i8")]
    for x, w in [*pairs, ("f32", "bf16"), ("bf16", "i8")]:
        for rows in ROWS:
            # A transposed weight of one op is a dense one of the other.
            yield Case(f"linear_{x}_{w}_{rows}", (w,), partial(_plain, "linear", x, rows))
            make = partial(_plain, "matmul", x, rows)
            yield Case(f"matmul_{x}_{w}_{rows}", (w,), make, ("dense",))
    yield Case("linear_of_views", ("f32", "bf16"), _left_layouts)
    yield Case("batched_matmul", ("f32", "bf16"), _batched)
    yield Case("grouped_linear", ("f32", "bf16"), _grouped)
    yield Case("attention_one", FLOATS, partial(_attention, 1))
    yield Case("attention_many", FLOATS, partial(_attention, 64))
    for format in FORMATS:
        yield Case(f"linear_{format}", (format,), _quantized_linear, ("dense",))
    yield Case("embedding", FORMATS, _embedding, ("dense",))
