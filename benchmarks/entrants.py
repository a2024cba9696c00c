"""Who takes part in which races."""

import importlib.metadata
import importlib.util
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from benchmarks import native
from benchmarks.cases import Case, Op
from benchmarks.formats import PLAIN_FORMATS, Array, is_gguf
from benchmarks.host import HAS_BF16_DOT, HAS_VNNI, HELD_TO_AVX2, LIBRARY
from benchmarks.layers import Batch, Layer
from benchmarks.results import BASELINE_NAMES
from benchmarks.scaled_formats import SCALED_FORMATS

GGUF = "gguf"  # Among an entrant's formats, it stands for every quantized GGUF type.
PYTHON_ADAPTERS = ("torch", "zentorch", "vllm")


class Contender(Protocol):
    def prepare(self, batch: Batch, threads: int) -> int:
        """Does all that need not be timed. Returns the bytes of workspace, if it knows them."""

    def time(self, repeats: int) -> float:
        """The seconds of one call, on the weights whose turn it is."""

    def outputs(self) -> dict[str, Array]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Entrant:
    name: str
    family: str  # As --peers spells it.
    adapter: str
    variant: str
    formats: tuple[str, ...]  # Of matmuls.
    rows: bool = True  # Whether it has the row ops.
    packed: bool = False
    rounds: bool = False  # Whether it rounds activations to bf16 on any processor.
    library: Path = LIBRARY  # The build of tilejit, if it is no peer.

    @property
    def is_peer(self) -> bool:
        return self.adapter != "tilejit"

    def is_installed(self) -> bool:
        if self.adapter in PYTHON_ADAPTERS:
            return importlib.util.find_spec(self.adapter) is not None
        return native.is_installed(self.adapter)

    def version(self) -> str:
        if self.adapter == "torch":
            from benchmarks.pytorch import version

            return version()
        if self.adapter == "zentorch":
            return importlib.metadata.version("zentorch")
        if self.adapter == "vllm":
            return str(importlib.import_module("vllm").__version__)
        return native.version(self.adapter, self.library)

    def enters(self, case: Case, format: str) -> bool:
        if self.variant == "compiled" and case.op == Op.EXPERTS:
            return format == "bf16"  # It compiles no other grouped matmul.
        if self.adapter in ("ik_llama", "zentorch", "vllm") and case.op != Op.EXPERTS:
            return False
        if self.adapter in ("zentorch", "vllm") and HELD_TO_AVX2:
            return False  # They take AVX-512 whatever the limit.
        if case.is_row_op:
            return self.rows
        if case.op == Op.ATTENTION:
            # Grouping is for one query. Without it, widening the cache pays only for a prompt.
            is_for_steps, is_for_prompts = "grouped" in self.variant, self.variant == "widened"
            if self.packed or (is_for_steps if case.is_prompt else is_for_prompts):
                return False
        return (GGUF if is_gguf(format) else format) in self.formats

    def tolerance(self, case: Case, format: str) -> float:
        """Of a token's relative error. One wrong expert in eight costs about 0.5."""
        if case.op == Op.ATTENTION:
            # A peer may round the queries or the softmax's weights to the type of the cache.
            peers = {"f32": 1e-4, "f16": 4e-3}.get(format, 0.06)
            return peers if self.is_peer else 0.02 if format == "bf16" else 1e-4
        if format == "w8a8" and self.is_peer:
            # Without VNNI they may saturate, and are then marked. An unrelated result is off by 1.
            return 0.04 if HAS_VNNI else 0.5
        narrows = format == "bf16" and (self.rounds or HAS_BF16_DOT)
        if narrows or format not in PLAIN_FORMATS:
            return 0.04
        return 2e-3 if self.adapter == "ggml" else 1e-4  # Its GELU is a table of f16.

    def make(self, layer: Layer) -> Contender:
        if self.adapter not in PYTHON_ADAPTERS:
            return native.NativeContender(self.adapter, self.variant, layer, self.library)
        from benchmarks.pytorch import TorchAttention, TorchContender, Vllm, Zentorch

        if self.adapter == "zentorch":
            return Zentorch(layer)
        if self.adapter == "vllm":
            return Vllm(layer)
        if layer.case.op == Op.ATTENTION:
            return TorchAttention(self.variant)
        return TorchContender(layer, compiled=self.variant == "compiled")


FORMATS = (*PLAIN_FORMATS, GGUF)
OUR_FORMATS = (*FORMATS, *SCALED_FORMATS)
FLOATS = ("f32", "bf16")
BF16_DOT = ("bf16",) if HAS_BF16_DOT else ()
OURS = Entrant("tilejit", "tilejit", "tilejit", "cpu", OUR_FORMATS)
OURS_PACKED = Entrant(
    "tilejit packed", "tilejit", "tilejit", "cpu packed", OUR_FORMATS, False, packed=True
)
FALLBACK = Entrant("fallback", "fallback", "tilejit", "eigen", FORMATS)
RIVALS = (
    FALLBACK,
    Entrant("Eigen", "eigen", "eigen", "", FLOATS),
    Entrant("OpenBLAS", "openblas", "openblas", "", FLOATS, rows=False),
    Entrant("oneDNN", "onednn", "onednn", "", (*FLOATS, "w8a8")),
    Entrant("oneDNN packed", "onednn", "onednn", "packed", (*FLOATS, "w8a8"), False, packed=True),
    Entrant("oneDNN bf16", "onednn", "onednn", "bf16", BF16_DOT, rows=False),
    Entrant("oneDNN bf16 packed", "onednn", "onednn", "bf16 packed", BF16_DOT, False, packed=True),
    Entrant("ggml", "ggml", "ggml", "", FORMATS, rounds=True),
    Entrant("ggml repacked", "ggml", "ggml", "packed", (GGUF,), False, packed=True),
    *(
        Entrant(
            f"ik {mode}".strip(), "ik", "ik_llama", mode, ("bf16", GGUF), False, bool(mode), True
        )
        for mode in ("", "packed", "merged", "packed merged")
    ),
    Entrant("zentorch", "zentorch", "zentorch", "", ("bf16",), False, packed=True, rounds=True),
    Entrant("vLLM", "vllm", "vllm", "", FLOATS, False, packed=True, rounds=True),
    Entrant("PyTorch", "torch", "torch", "", FLOATS, rounds=True),
    Entrant("PyTorch FBGEMM", "torch", "torch", "", ("w8a8",), rows=False, packed=True),
    Entrant("torch.compile", "torch.compile", "torch", "compiled", FLOATS, rounds=True),
)
# "grouped" poses the heads that share their keys as queries. "widened" first converts the cache to
# f32, and that is timed: ggml has its tiled kernel only for f32 and f16.
HALVES = ("bf16", "f16")
ATTENTION_RIVALS = (
    Entrant("ggml", "ggml", "ggml", "", FORMATS),
    Entrant("ggml grouped", "ggml", "ggml", "grouped", FORMATS),
    Entrant("ggml widened", "ggml", "ggml", "widened", (*HALVES, GGUF)),
    Entrant("PyTorch", "torch", "torch", "", ("f32", *HALVES)),
    Entrant("PyTorch grouped", "torch", "torch", "grouped", ("f32", *HALVES)),
    Entrant("PyTorch widened", "torch", "torch", "widened", HALVES),
    Entrant("PyTorch grouped widened", "torch", "torch", "grouped widened", HALVES),
)
FAMILIES = tuple(dict.fromkeys(entrant.family for entrant in RIVALS))


def baselines(library: Path) -> list[Entrant]:
    """Our own entrants, on another build of the library."""
    return [
        replace(e, name=BASELINE_NAMES[e.name], variant=f"{e.variant} baseline", library=library)
        for e in (OURS, OURS_PACKED)
    ]


def require_one_openmp() -> None:
    """A second runtime would bring a second set of threads, which spin on the same cores."""
    mapped = Path("/proc/self/maps").read_text()
    runtimes = sorted(set(re.findall(r"/\S*/lib[gi]?omp5?\.so\S*", mapped)))
    if len(runtimes) > 1:
        raise native.ContenderError(f"more than one OpenMP runtime is loaded: {runtimes}")
