"""PyTorch, eager or compiled, on the shared weights.

Run as a program, it prints the seconds that the first call of a compiled MoE layer takes.
"""

import importlib
import platform
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.cases import QWEN3, Op
from benchmarks.formats import Array
from benchmarks.host import HAS_VNNI
from benchmarks.layers import Batch, Layer
from benchmarks.native import ContenderError

Tensor = Any  # torch.Tensor; the linters run without PyTorch.
Tensors = dict[str, Tensor]

torch.set_grad_enabled(False)
torch._dynamo.config.recompile_limit = 256  # Past it, a compiled function would run eagerly.
warnings.filterwarnings("ignore", message=".*quantize.*deprecated")


def version() -> str:
    return f"{torch.__version__} ({torch.backends.cpu.get_cpu_capability()})"


def _activate(g: Tensor, u: Tensor, clamped: bool) -> Tensor:
    if not clamped:
        return functional.silu(g) * u
    g = g.clamp(max=7)
    return (u.clamp(-7, 7) + 1) * g * torch.sigmoid(1.702 * g)


def _expert_loop(given: Tensors, w: Tensors) -> Tensors:
    x, ids = given["x"], given["ids"].flatten()
    order = ids.argsort(stable=True)
    tokens = order // given["ids"].shape[1]
    experts, counts = ids[order].unique_consecutive(return_counts=True)
    clamped = "up_bias" in w

    def project(rows: Tensor, name: str, e: int) -> Tensor:
        return functional.linear(rows, w[name][e], w[f"{name}_bias"][e] if clamped else None)

    results = [
        project(_activate(project(rows, "gate", e), project(rows, "up", e), clamped), "down", e)
        for e, rows in zip(experts.tolist(), x[tokens].split(counts.tolist()), strict=True)
    ]
    weighted = torch.cat(results) * given["weights"].flatten()[order, None]
    return {"y": torch.zeros_like(x).index_add_(0, tokens, weighted)}


def _grouped_experts(given: Tensors, w: Tensors) -> Tensors:
    """The same with no branch on data, so that it compiles as one graph."""
    x, top_k = given["x"], given["ids"].shape[1]
    experts, order = given["ids"].flatten().sort(stable=True)
    every_expert = torch.arange(len(w["up"]), dtype=torch.int32)
    ends = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
    clamped = "up_bias" in w

    def project(rows: Tensor, name: str) -> Tensor:
        product = functional.grouped_mm(rows, w[name].transpose(1, 2), offs=ends)
        return product + w[f"{name}_bias"][experts] if clamped else product

    rows = x[order // top_k]
    out = project(_activate(project(rows, "gate"), project(rows, "up"), clamped), "down")
    slots = out[order.argsort()].view(-1, top_k, x.shape[1])
    return {"y": (slots * given["weights"][..., None]).sum(1)}


def _linear(given: Tensors, w: Tensors) -> Tensors:
    product = functional.linear(given["x"], w["up"], w["up_bias"])
    return {"y": functional.gelu(product, approximate="tanh")}


def _fbgemm_linear(given: Tensors, w: Tensors) -> Tensors:
    # Without VNNI, x is cut to 7 bits so that no sum saturates.
    product = torch.ops.quantized.linear_dynamic(given["x"], w["packed"], not HAS_VNNI)
    return {"y": functional.gelu(product, approximate="tanh")}


def _rms_norm(given: Tensors, w: Tensors) -> Tensors:
    total = given["x"] + given["residual"]
    return {"y": functional.rms_norm(total, total.shape[1:], w["gamma"], 1e-6), "sum": total}


def _softmax(given: Tensors, w: Tensors) -> Tensors:
    return {"y": torch.softmax(given["x"], -1)}


def _weights(layer: Layer, copy: int, dtype: Any) -> Tensors:
    w = {}
    for name, tensor in layer.weights.items():
        stored = torch.from_numpy(tensor.copies[copy % len(tensor.copies)])
        is_matrix = stored.dtype == torch.uint8
        w[name] = stored.view(dtype) if is_matrix else stored.to(dtype)
    if layer.format == "w8a8":
        scales = w["up_scale"].flatten().double()
        zeros = torch.zeros(len(scales), dtype=torch.int64)
        codes = torch._make_per_channel_quantized_tensor(w["up"].view(torch.int8), scales, zeros, 0)
        return {"packed": torch.ops.quantized.linear_prepack(codes, w["up_bias"])}
    return w


class TorchContender:
    def __init__(self, layer: Layer, compiled: bool) -> None:
        self._dtype = torch.bfloat16 if layer.format == "bf16" else torch.float32
        self._weights = [_weights(layer, copy, self._dtype) for copy in range(layer.copies)]
        self._compiled = compiled
        self._function: Callable[[Tensors, Tensors], Tensors] = {
            Op.EXPERTS: _grouped_experts if compiled else _expert_loop,
            Op.LINEAR: _fbgemm_linear if layer.format == "w8a8" else _linear,
            Op.RMS_NORM: _rms_norm,
            Op.SOFTMAX: _softmax,
        }[layer.case.op]
        if compiled:
            # A matmul's time does not depend on whether the tokens are compiled in.
            self._function = torch.compile(
                self._function, fullgraph=True, dynamic=None if layer.case.is_matmul else False
            )

    def close(self) -> None:
        self._weights.clear()

    def prepare(self, batch: Batch, threads: int) -> int:
        torch.set_num_threads(threads)
        self._batch = batch
        given = {name: torch.from_numpy(tensor.values) for name, tensor in batch.inputs.items()}
        self._given = {k: v if k == "ids" else v.to(self._dtype) for k, v in given.items()}
        if self._compiled:
            try:
                self.time(1)
            except RuntimeError as error:
                raise ContenderError(str(error).partition("\n")[0]) from error
            if not pick_vec_isa():
                raise ContenderError("torch.compile found no vector instructions to use")
        return 0

    def time(self, repeats: int) -> float:
        function, given, weights = self._function, self._given, self._weights[self._batch.copy]
        start = time.perf_counter()
        for _ in range(repeats):
            self._outputs = function(given, weights)
        return (time.perf_counter() - start) / repeats

    def outputs(self) -> dict[str, Array]:
        return {name: output.float().numpy() for name, output in self._outputs.items()}


class _FusedExperts(TorchContender):
    """A kernel for the whole expert layer, which takes gate and up as one matrix."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer, compiled=False)
        self._activation = "swigluoai" if layer.case.clamped else "silu"
        # The clamped gate takes the rows of gate and up in turns, and the plain one in halves.
        axis = 2 if layer.case.clamped else 1
        for w in self._weights:
            for suffix in ("", "_bias") if layer.case.clamped else ("",):
                halves = (w[f"gate{suffix}"], w[f"up{suffix}"])
                w[f"gate_up{suffix}"] = torch.stack(halves, axis).flatten(1, 2)

    def prepare(self, batch: Batch, threads: int) -> int:
        super().prepare(batch, threads)
        self._given["weights"] = torch.from_numpy(batch.inputs["weights"].values)
        return 0

    @staticmethod
    def _operands(given: Tensors, w: Tensors) -> tuple[Tensor, ...]:
        weights = (w["gate_up"], w["down"], w.get("gate_up_bias"), w.get("down_bias"))
        return given["x"], *weights, given["weights"], given["ids"]


class Zentorch(_FusedExperts):
    """AMD's. It packs each expert's weights in place, so it gets copies."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        importlib.import_module("zentorch")
        self._function = self._experts
        for w in self._weights:
            w["down"] = w["down"].clone()

    def _experts(self, given: Tensors, w: Tensors) -> Tensors:
        y = torch.zeros_like(given["x"])
        torch.ops.zentorch.zentorch_fused_moe(y, *self._operands(given, w), False, self._activation)
        return {"y": y}


class Vllm(_FusedExperts):
    """vLLM's `cpu_fused_moe`, on weights that it has packed for this processor."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self._ops = importlib.import_module("vllm._custom_ops")
        self._isa = "neon" if platform.machine() == "aarch64" else "vec"
        if torch.cpu._is_amx_tile_supported() and layer.format == "bf16":
            self._isa = "amx"
        self._function = self._experts
        for w in self._weights:
            for name in ("gate_up", "down"):
                w[name] = self._ops.cpu_prepack_moe_weight(w[name], self._isa)

    def _experts(self, given: Tensors, w: Tensors) -> Tensors:
        y = torch.empty_like(given["x"])
        self._ops.cpu_fused_moe(y, *self._operands(given, w), self._activation, self._isa)
        return {"y": y}


class TorchAttention:
    """PyTorch's flash attention. It takes the queries in the type of the cache."""

    def __init__(self, variant: str) -> None:
        self._groups, self._widens = "grouped" in variant, "widened" in variant

    def close(self) -> None:
        pass

    def prepare(self, batch: Batch, threads: int) -> int:
        torch.set_num_threads(threads)
        self._batch = batch
        dtype = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
        q, k, v = (torch.from_numpy(batch.inputs[name].copies) for name in ("q", "k", "v"))
        k, v = (cache.view(dtype[batch.layer.format]) for cache in (k, v))
        self._caches = list(zip(k.split(1), v.split(1), strict=True))
        q = q if self._widens else q.to(k.dtype)
        self._q = q.view(1, k.shape[1], -1, q.shape[-1]) if self._groups else q
        return 0

    def time(self, repeats: int) -> float:
        q, cache = self._q, self._caches[self._batch.copy]
        options = {"is_causal": self._batch.layer.case.is_prompt, "enable_gqa": not self._groups}
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            start = time.perf_counter()
            for _ in range(repeats):
                k, v = (half.float() for half in cache) if self._widens else cache
                self._y = functional.scaled_dot_product_attention(q, k, v, **options)
            return (time.perf_counter() - start) / repeats

    def outputs(self) -> dict[str, Array]:
        y = self._y.reshape(self._batch.inputs["q"].shape).transpose(0, 1)
        return {"y": y.float().numpy()}


def _time_first_call() -> float:
    layer = Layer(QWEN3, "bf16")
    batch = Batch(layer, 1)
    contender = TorchContender(layer, compiled=True)
    start = time.perf_counter()
    contender.prepare(batch, threads=1)
    return time.perf_counter() - start - contender.time(1)


if __name__ == "__main__":
    print(_time_first_call())
