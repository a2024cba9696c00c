"""The tensors of a race, which all contenders share, and the right answer."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.cases import Case, Op
from benchmarks.formats import Array, Rows, random_rows, round_to_bf16, storage_type
from benchmarks.scaled_formats import SCALED_FORMATS, ScaledFormat

# Copies of a layer take turns, until at least this much has been read between two uses of a weight.
ROTATED_BYTES = 256 << 20
# A matrix is random picks among so many rows. That fills gigabytes at the speed of memory and makes
# the reference cheap, yet a wrong row or expert still shows.
DISTINCT_ROWS = 127
CHECKED_TOKENS = 32


@dataclass(frozen=True)
class Tensor:
    type: str
    shape: tuple[int, ...]  # Of one copy, in values.
    copies: Array  # The first axis counts them.

    @staticmethod
    def of(values: Array) -> "Tensor":
        copies = allocate((1, *values.shape), values.dtype)
        copies[0] = values
        return Tensor("i32" if values.dtype == np.int32 else "f32", values.shape, copies)

    @property
    def values(self) -> Array:
        return self.copies[0]


def allocate(shape: tuple[int, ...], dtype: Array) -> Array:
    """Aligned to a cache line, as a framework's tensors are."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory: Array = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


class Layer:
    """The weights of one case in one format. A linear layer's matrix is named "up"."""

    def __init__(self, case: Case, format: str) -> None:
        self.case = case
        self.format = format
        self.weights: dict[str, Tensor] = {}
        self._rows: dict[str, Rows] = {}
        self._picks: dict[str, Array] = {}
        random = np.random.default_rng(1)

        shapes: dict[str, tuple[int, ...]] = {}
        if case.op == Op.EXPERTS:
            shapes["gate"] = shapes["up"] = (case.experts, case.inner, case.hidden)
            shapes["down"] = (case.experts, case.hidden, case.inner)
        elif case.op == Op.LINEAR:
            shapes["up"] = (case.inner, case.hidden)
        elif case.op == Op.RMS_NORM:
            self.weights["gamma"] = Tensor.of(random.uniform(0.5, 1.5, case.hidden).astype("f"))

        self.bytes = 0
        for name, shape in shapes.items():
            self._rows[name] = random_rows(format, DISTINCT_ROWS, shape[-1], random)
            self.bytes += math.prod(shape[:-1]) * self._rows[name].stored.shape[1]
        self.copies = math.ceil(ROTATED_BYTES / self.bytes) if shapes else 1

        for name, shape in shapes.items():
            rows = self._rows[name]
            picks = self._picks[name] = random.integers(
                0, DISTINCT_ROWS, (self.copies, *shape[:-1])
            )
            stored = allocate((*picks.shape, rows.stored.shape[1]), np.uint8)
            np.take(rows.stored, picks, axis=0, out=stored, mode="clip")
            self.weights[name] = Tensor(storage_type(format), shape, stored)
            if format in SCALED_FORMATS:
                self._add_factors(name, SCALED_FORMATS[format])
            elif rows.scales is not None:
                self.weights[f"{name}_scale"] = Tensor("f32", (*shape[:-1], 1), rows.scales[picks])
            if case.clamped or case.op == Op.LINEAR:
                bias = round_to_bf16(random.uniform(-0.5, 0.5, shape[:-1]))
                self.weights[f"{name}_bias"] = Tensor.of(bias)

    def _add_factors(self, name: str, format: ScaledFormat) -> None:
        rows, picks = self._rows[name], self._picks[name][..., :: (format.block or (1, 1))[0]]
        for kind, type, factors in (
            ("scale", format.scales, rows.scales),
            ("zero", "i8", rows.zeros),
        ):
            if factors is not None:
                stored = np.ascontiguousarray(factors[picks])
                self.weights[f"{name}_{kind}"] = Tensor(type, stored.shape[1:], stored)
                self.bytes += stored[0].nbytes

    def project(self, name: str, x: Array, copy: int, experts: Array | None = None) -> Array:
        """Each row of x times its expert's matrix, plus the bias, in float64."""
        products = x @ self._rows[name].values.T
        picks = self._picks[name][copy][experts]  # None adds the axis that a plain matrix lacks.
        result = np.take_along_axis(products, picks, axis=1)
        bias = self.weights.get(f"{name}_bias")
        return result + bias.values[experts] if bias else result


class Batch:
    """The inputs and outputs of one cell, and whose turn it is among the weights."""

    def __init__(self, layer: Layer, tokens: int) -> None:
        self.layer = layer
        self.tokens = tokens
        self.copies = layer.copies
        self.copy = 0
        self.touched_experts = 1
        self._turn = 0
        self._make_tensors(np.random.default_rng(tokens))
        rows = self.outputs["y"].shape[0]
        self.checked: Array = (
            np.linspace(0, rows - 1, min(rows, CHECKED_TOKENS)).round().astype(int)
        )

    def _make_tensors(self, random: Any) -> None:
        case, tokens = self.layer.case, self.tokens

        def activations() -> Tensor:
            uniform = random.random((tokens, case.hidden), dtype=np.float32) * 2 - 1
            return Tensor.of(round_to_bf16(uniform * 3**0.5))

        self.inputs = {"x": activations()}
        width = case.inner if case.op == Op.LINEAR else case.hidden
        self.outputs = {"y": Tensor.of(np.zeros((tokens, width), np.float32))}
        if case.op == Op.RMS_NORM:
            self.inputs["residual"] = activations()
            self.outputs["sum"] = Tensor.of(np.zeros((tokens, width), np.float32))
        if case.op == Op.EXPERTS:
            # Skewed, the n-th expert is drawn in proportion to 1/n.
            scores = random.gumbel(size=(tokens, case.experts))
            scores -= np.log(np.arange(1, case.experts + 1)) * case.skewed
            chosen = np.argsort(-scores)[:, : case.top_k]
            touched, pattern = np.unique(chosen, return_inverse=True)
            self.touched_experts = len(touched)
            self._pattern = pattern.reshape(chosen.shape)
            self._order = random.permutation(case.experts).astype(np.int32)
            self.inputs["ids"] = Tensor.of(self._order[self._pattern])
            shares = random.dirichlet(np.full(case.top_k, 4), tokens)
            self.inputs["weights"] = Tensor.of(round_to_bf16(shares))

    @property
    def operations(self) -> int:
        case = self.layer.case
        matrices = 3 * case.top_k if case.op == Op.EXPERTS else 1
        return 2 * self.tokens * matrices * case.hidden * case.inner

    @property
    def weight_bytes(self) -> int:
        return self.layer.bytes * self.touched_experts // self.layer.case.experts

    def rotate(self) -> None:
        """Moves on to the weights that were used longest ago. The work stays the same."""
        self._turn += 1
        laps, self.copy = divmod(self._turn, self.copies)
        if "ids" in self.inputs:
            order = np.roll(self._order, -laps * self.touched_experts)
            self.inputs["ids"].values[:] = order[self._pattern]

    def expected(self, quantized: bool = False) -> dict[str, Array]:
        """The checked tokens' outputs for this turn; `quantized` rounds x as W8A8 does."""
        layer, case = self.layer, self.layer.case
        given = {name: tensor.values[self.checked] for name, tensor in self.inputs.items()}
        x = given["x"]
        if quantized:
            scale = np.abs(x).max(axis=1, keepdims=True) / np.float32(127)
            x = np.rint(x / scale) * scale.astype(np.float64)
        x = x.astype(np.float64)

        if case.op == Op.SOFTMAX:
            return {"y": np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)}
        if case.op == Op.RMS_NORM:
            total = x + given["residual"]
            scale = (np.square(total).mean(axis=1, keepdims=True) + 1e-6) ** -0.5
            return {"y": total * scale * layer.weights["gamma"].values, "sum": total}
        if case.op == Op.LINEAR:
            z = layer.project("up", x, self.copy)
            return {"y": z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))}

        rows, experts = np.repeat(x, case.top_k, axis=0), given["ids"].ravel()
        g = layer.project("gate", rows, self.copy, experts)
        u = layer.project("up", rows, self.copy, experts)
        if case.clamped:
            g = np.minimum(g, 7)
            h = (np.clip(u, -7, 7) + 1) * g / (1 + np.exp(-1.702 * g))
        else:
            h = u * g / (1 + np.exp(-g))
        out = layer.project("down", h, self.copy, experts).reshape(len(x), case.top_k, -1)
        return {"y": (out * given["weights"][..., None]).sum(axis=1)}

    def error(self, outputs: dict[str, Array], expected: dict[str, Array]) -> float:
        """The worst checked token's relative L2 error; infinite if any token is not finite."""
        if not all(np.isfinite(output).all() for output in outputs.values()):
            return math.inf
        return max(
            relative_error(outputs[name][self.checked], right) for name, right in expected.items()
        )


def relative_error(rows: Array, right: Array) -> float:
    return float((np.linalg.norm(rows - right, axis=-1) / np.linalg.norm(right, axis=-1)).max())
