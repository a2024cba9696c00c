"""The tensors of a race of attention, and the right answer."""

import math
from typing import Any

import numpy as np

from benchmarks.formats import Array, Rows, random_rows, round_to_bf16
from benchmarks.layers import ROTATED_BYTES, Batch, Tensor, allocate

# Queries, keys and values are random picks among so many rows, as a matrix's rows are.
DISTINCT_ROWS = 4093
SCORE_DEVIATION = 2  # Enough for a few keys to stand out, so that a missed one shows.


def _picked(type: str, stored: Array, picks: Array, width: int, copies: int = 1) -> Tensor:
    memory = allocate((copies, *picks.shape, stored.shape[1]), stored.dtype)
    np.take(stored, picks, axis=0, out=memory[0], mode="clip")
    memory[1:] = memory[0]
    return Tensor(type, (*picks.shape, width), memory)


class AttentionBatch(Batch):
    """A causal prompt of `tokens` queries, or the one query of a step, over `tokens` keys.

    `q` is [heads, queries, dim], `k` and `v` are [kv_heads, keys, dim], and `y` is
    [queries, heads, dim]. With a bf16 cache, `q_bf16` holds the values of `q` too.
    """

    def _make_tensors(self, random: Any) -> None:
        self._rows: dict[str, Rows] = {}
        self._picks: dict[str, Array] = {}
        case, format = self.layer.case, self.layer.format
        dim = case.hidden
        self._queries = self.tokens if case.is_prompt else 1

        rows = random.standard_normal((DISTINCT_ROWS, dim)) * SCORE_DEVIATION * dim**0.5
        rows = round_to_bf16(rows)
        picks = random.integers(0, DISTINCT_ROWS, (case.heads, self._queries))
        self.inputs = {"q": _picked("f32", rows, picks, dim)}
        if format == "bf16":
            halves = (rows.view(np.uint32) >> 16).astype(np.uint16)
            self.inputs["q_bf16"] = _picked("bf16", halves, picks, dim)

        for name in ("k", "v"):
            self._rows[name] = random_rows(format, DISTINCT_ROWS, dim, random)
            self._picks[name] = random.integers(0, DISTINCT_ROWS, (case.kv_heads, self.tokens))
        # A step's cache must come from memory. A prompt has just written its own.
        self.copies = 1 if case.is_prompt else math.ceil(ROTATED_BYTES / self.weight_bytes)
        for name, cached in self._rows.items():
            self.inputs[name] = _picked(format, cached.stored, self._picks[name], dim, self.copies)

        shape = (self._queries, case.heads, dim)
        self.outputs = {"y": Tensor("f32", shape, allocate((1, *shape), np.float32))}

    @property
    def operations(self) -> int:
        """Only the pairs of a query and a key that it sees count."""
        case = self.layer.case
        pairs = self.tokens * (self.tokens + 1) // 2 if case.is_prompt else self.tokens
        return 4 * case.heads * pairs * case.hidden

    @property
    def weight_bytes(self) -> int:
        row_bytes: int = self._rows["k"].stored.shape[1]
        return 2 * self.layer.case.kv_heads * self.tokens * row_bytes

    def expected(self, quantized: bool = False) -> dict[str, Array]:
        case = self.layer.case
        q = self.inputs["q"].values[:, self.checked].astype(np.float64)
        seen = np.arange(self.tokens) <= self.checked[:, None] + (self.tokens - self._queries)
        groups = []
        for head, group in enumerate(np.split(q, case.kv_heads)):
            k, v = (self._rows[name].values[self._picks[name][head]] for name in ("k", "v"))
            scores = np.where(seen, group @ k.T / case.hidden**0.5, -np.inf)
            powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
            groups.append(powers @ v / powers.sum(axis=-1, keepdims=True))
        return {"y": np.concatenate(groups).swapaxes(0, 1)}
