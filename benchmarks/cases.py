"""What is raced: the layers, and the formats and sizes that a whole run covers."""

from dataclasses import dataclass, replace
from enum import IntEnum

from benchmarks.scaled_formats import SCALED_FORMATS


class Op(IntEnum):
    """In the order of native/contender.h."""

    EXPERTS = 0  # A mixture-of-experts layer, given its routing.
    LINEAR = 1  # Linear + bias + tanh-GELU.
    RMS_NORM = 2  # sum = x + residual, and y = rms_norm(sum).
    SOFTMAX = 3
    ATTENTION = 4  # `tokens` counts the keys, and `hidden` is the size of a head.


@dataclass(frozen=True)
class Case:
    name: str
    op: Op
    formats: tuple[str, ...]  # An empty tuple stands for every quantized GGUF type.
    tokens: tuple[int, ...]
    hidden: int
    inner: int = 0
    experts: int = 1
    top_k: int = 1
    clamped: bool = False  # gpt-oss's biases and activation, in place of SwiGLU.
    skewed: bool = False
    heads: int = 1
    kv_heads: int = 1
    is_prompt: bool = False  # Causal attention with a query for each key, and not one in all.

    @property
    def is_matmul(self) -> bool:
        return self.op in (Op.EXPERTS, Op.LINEAR)

    @property
    def is_row_op(self) -> bool:
        return self.op in (Op.RMS_NORM, Op.SOFTMAX)


HEADLINE_TOKENS = (1, 8, 64, 512)
# At 512 it shows which peers are worth a long call.
UNTUNED_TOKENS = (3, 37, 512, 4096)
SERVED = ("bf16", "q8_0", "q4_0")


def _skewed(name: str, formats: tuple[str, ...], sizes: tuple[int, int, int, int]) -> Case:
    return Case(name, Op.EXPERTS, formats, UNTUNED_TOKENS, *sizes, skewed=True)


QWEN3 = Case("qwen3", Op.EXPERTS, SERVED, HEADLINE_TOKENS, 2048, 768, 128, 8)
LINEAR = Case("linear", Op.LINEAR, ("f32", "bf16", "w8a8"), HEADLINE_TOKENS, 2048, 2048)
# These are raced on two threads and against the fallback too.
HEADLINE_CASES = (
    QWEN3,
    LINEAR,
    Case("rms-norm", Op.RMS_NORM, ("f32",), (1, 512), 4096),
    Case("softmax", Op.SOFTMAX, ("f32",), (1, 512), 4096),
)
OTHER_CASES = (
    replace(LINEAR, name="linear-more", tokens=UNTUNED_TOKENS),
    replace(QWEN3, name="qwen3-skewed", tokens=UNTUNED_TOKENS, skewed=True),
    _skewed("granite", (*SERVED, "q4_k"), (1024, 512, 32, 8)),
    replace(_skewed("gpt-oss", ("bf16", "mxfp4"), (2880, 2880, 32, 4)), clamped=True),
    _skewed("mixtral", ("bf16", "q4_0"), (4096, 14336, 8, 2)),
)
# The types that most files have. This case is charted.
LAYER_CASE = replace(
    QWEN3,
    name="layer",
    formats=("q4_k", "q5_k", "q6_k", "q4_0", "iq4_xs", "mxfp4", "q8_0", "bf16"),
    tokens=(*HEADLINE_TOKENS, 2048),
)
FORMATS_CASE = replace(QWEN3, name="formats", formats=(), tokens=(1, 512))
CHECKPOINTS_CASE = replace(FORMATS_CASE, name="checkpoints", formats=("bf16", *SCALED_FORMATS))
CACHE_FORMATS = ("f32", "bf16", "f16", "q8_0")
ATTENTION_CASES = tuple(
    replace(
        Case(f"{kind}-{dim}", Op.ATTENTION, CACHE_FORMATS, tokens, dim),
        heads=heads,
        kv_heads=kv_heads,
        is_prompt=kind == "prompt",
    )
    for kind, tokens in (("prompt", (512, 4096)), ("step", (4096, 32768)))
    for heads, kv_heads, dim in ((32, 4, 128), (16, 8, 64))
)
CASES = (
    LAYER_CASE,
    *HEADLINE_CASES,
    *OTHER_CASES,
    FORMATS_CASE,
    CHECKPOINTS_CASE,
    *ATTENTION_CASES,
)
