"""The least time that a cell could take, from probes that run between its rounds."""

import math

from benchmarks import native
from benchmarks.cases import Op
from benchmarks.layers import Batch, Layer
from benchmarks.scaled_formats import SCALED_FORMATS

# What each thread does in one run of native/probes.cc.
OPERATIONS = 7 << 25
BYTES = 32 << 20
STRETCHES = 12  # So many runs read all of its memory.

# The fastest exact multiply-add for each format. Decoding and scaling count as free.
PEAKS = {"f32": "fma", "f16": "fma", "bf16": "bf16", "w8a8": "bytes", "q8_0": "bytes"}


class Roofline:
    def __init__(self, layer: Layer) -> None:
        self._peak = PEAKS.get(layer.format, "nibbles")
        if scaled := SCALED_FORMATS.get(layer.format):
            self._peak = "bf16" if scaled.activations == "floats" else "bytes"
        if layer.case.op == Op.ATTENTION and layer.format != "bf16":
            self._peak = "fma"  # The queries and the softmax's weights are f32.
        names = ("traffic",) if layer.case.is_row_op else (self._peak, "memory")
        self._probes = {
            name: native.NativeContender("probes", name, layer)
            for name in names
            if native.is_installed("probes")
        }

    def close(self) -> None:
        for probe in self._probes.values():
            probe.close()

    def prepare(self, batch: Batch, threads: int) -> None:
        self._batch, self._threads = batch, threads
        self._best = dict.fromkeys(self._probes, math.inf)
        for probe in self._probes.values():
            probe.prepare(batch, threads)

    def warm_up(self) -> None:
        for probe in self._probes.values():
            probe.time(STRETCHES)

    def measure(self, repeats: int) -> None:
        for name, probe in self._probes.items():
            self._best[name] = min(self._best[name], probe.time(repeats), probe.time(repeats))

    def limits(self) -> dict[str, float]:
        if not self._probes:
            return {}
        if "traffic" in self._best:
            return {"floor_ms": self._best["traffic"] * 1e3}
        peak = self._threads * OPERATIONS / self._best[self._peak]
        bandwidth = self._threads * BYTES / self._best["memory"]
        floors = {
            "multiply_ms": self._batch.operations / peak * 1e3,
            "memory_ms": self._batch.weight_bytes / bandwidth * 1e3,
        }
        rates = {"peak_gops": peak / 1e9, "memory_gbs": bandwidth / 1e9}
        return {"floor_ms": max(floors.values()), **floors, **rates}
