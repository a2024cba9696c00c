"""Real granite in any quantization, and GGUF files of random weights for other architectures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.ggml_types import Array, GgmlType, read_ggml_types
from benchmarks.llama.programs import LLAMA, STOCK, THREADS, run

MODELS = LLAMA / "models"


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    path = MODELS / f"{name}.gguf"
    if not path.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        make(path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def _converted(source: Path, name: str, quantization: str) -> Path:
    def convert(path: Path) -> None:
        run(STOCK, "llama-quantize", "--allow-requantize", source, path, quantization, THREADS)

    return made_once(f"{name}-{quantization}", convert)


def granite(quantization: str) -> Path:
    """./dev has made the bf16 file."""
    return _converted(MODELS / "granite-bf16.gguf", "granite", quantization)


def bytes_per_token(model: Path, depth: int) -> float:
    """The weights that one generated token reads, and an f16 cache of `depth` tokens."""
    file = gguf.GGUFReader(model)

    def setting(key: str) -> int:
        field = file.get_field(f"{file.fields['general.architecture'].contents()}.{key}")
        return int(field.contents()) if field else 0

    used = setting("expert_used_count") / max(setting("expert_count"), 1)
    sizes = {t.name: int(t.n_bytes) * (used if "_exps" in t.name else 1) for t in file.tensors}
    if "output.weight" in sizes:
        del sizes["token_embd.weight"]
    cached = ("attn_k.weight", "attn_v.weight")
    cache_width = sum(int(t.shape[1]) for t in file.tensors if t.name.endswith(cached))
    return float(sum(sizes.values()) + depth * cache_width * 2)


@dataclass(frozen=True)
class Sizes:
    layers: int = 4
    vocabulary: int = 512
    hidden: int = 256
    heads: int = 4
    kv_heads: int = 2
    head: int = 64
    inner: int = 256
    experts: int = 16
    slots: int = 4


# Its vocabulary is cut as its 48 layers are, so the output matrix keeps its share of a token.
QWEN3_30B = Sizes(4, 12672, 2048, 32, 4, 128, 768, 128, 8)
ARCHITECTURES = ["llama", "qwen3", "granitemoe", "qwen3moe", "gpt-oss", "deepseek2", "qwen3next"]


@cache
def _types() -> dict[str, GgmlType]:
    return read_ggml_types(LLAMA / "bin/libggml-base.so", LLAMA / "source/ggml/include/ggml.h")


class RandomModel:
    """A model whose tokens are bytes. Quantized, it has the types that Q4_K_M would give it."""

    def __init__(self, path: Path, architecture: str, sizes: Sizes, quantized: bool) -> None:
        self.file = gguf.GGUFWriter(path, architecture)
        self.architecture, self.sizes, self.quantized = architecture, sizes, quantized
        self.random = np.random.default_rng(0)
        self.pools: dict[tuple[str, int], Array] = {}
        self.prefix = ""
        self.more_bits = True

    def set(self, settings: dict[str, Any]) -> None:
        for key, value in settings.items():
            kind = {bool: "bool", int: "uint32", float: "float32", str: "string"}[type(value)]
            getattr(self.file, f"add_{kind}")(f"{self.architecture}.{key}", value)

    def floats(self, name: str, *shape: int, mean: float = 0, spread: float = 0.1) -> None:
        values = self.random.normal(mean, spread, shape).astype(np.float32)
        self.file.add_tensor(self.prefix + name, values)

    def norm(self, name: str, width: int) -> None:
        self.floats(f"{name}.weight", width, mean=1)

    def matrix(self, name: str, *shape: int) -> None:
        """Quantizing gigabytes would take minutes, so rows are drawn from a pool."""
        width = shape[-1]
        spread = 1.0 if name == "token_embd" else width**-0.5
        if not self.quantized:
            self.floats(f"{name}.weight", *shape, spread=spread)
            return
        wide = name == "output" or (self.more_bits and name.startswith(("attn_v", "ffn_down")))
        kind = "q8_0" if width % 256 else "q6_k" if wide else "q4_k"
        if self.architecture == "gpt-oss" and name.endswith("_exps"):
            kind = "mxfp4"
        if (name + kind, width) not in self.pools:
            values = self.random.normal(0, spread, (2048, width))
            self.pools[name + kind, width] = _types()[kind].quantize(values)
        rows = self.pools[name + kind, width][self.random.integers(2048, size=shape[:-1])]
        stored = gguf.GGMLQuantizationType[kind.upper()]
        self.file.add_tensor(f"{self.prefix}{name}.weight", rows, raw_dtype=stored)

    def attention(self) -> None:
        s, kind = self.sizes, self.architecture
        gates = 2 if kind == "qwen3next" else 1
        for name, heads in ("q", s.heads * gates), ("k", s.kv_heads), ("v", s.kv_heads):
            self.matrix(f"attn_{name}", heads * s.head, s.hidden)
            if kind == "gpt-oss":
                self.floats(f"attn_{name}.bias", heads * s.head)
            if kind.startswith("qwen3") and name != "v":
                self.norm(f"attn_{name}_norm", s.head)
        self.matrix("attn_output", s.hidden, s.heads * s.head)
        if kind == "gpt-oss":
            self.floats("attn_output.bias", s.hidden)
            self.floats("attn_sinks.weight", s.heads, spread=2)

    def latent_attention(self) -> None:
        s = self.sizes
        self.matrix("attn_q_a", s.hidden, s.hidden)
        self.norm("attn_q_a_norm", s.hidden)
        self.matrix("attn_q_b", s.heads * (s.head + 32), s.hidden)
        self.matrix("attn_kv_a_mqa", 256 + 32, s.hidden)
        self.norm("attn_kv_a_norm", 256)
        self.matrix("attn_k_b", s.heads, 256, s.head)
        self.matrix("attn_v_b", s.heads, s.head, 256)
        self.matrix("attn_output", s.hidden, s.heads * s.head)

    def delta_net(self) -> None:
        s = self.sizes
        keys, values = s.kv_heads * s.head, s.heads * s.head
        self.matrix("attn_qkv", 2 * keys + values, s.hidden)
        self.matrix("attn_gate", values, s.hidden)
        self.floats("ssm_conv1d.weight", 2 * keys + values, 4, spread=0.5)
        self.floats("ssm_dt.bias", s.heads)
        self.floats("ssm_a", s.heads, mean=-1)
        self.floats("ssm_ba.weight", 2 * s.heads, s.hidden)
        self.norm("ssm_norm", s.head)
        self.matrix("ssm_out", s.hidden, values)

    def feed_forward(self, suffix: str, *experts: int) -> None:
        s = self.sizes
        shapes = {"gate": (s.inner, s.hidden), "up": (s.inner, s.hidden)}
        if self.architecture == "qwen3next" and experts:
            shapes = {"gate_up": (2 * s.inner, s.hidden)}
        for name, shape in (shapes | {"down": (s.hidden, s.inner)}).items():
            self.matrix(f"ffn_{name}{suffix}", *experts, *shape)
            if self.architecture == "gpt-oss":
                self.floats(f"ffn_{name}{suffix}.bias", *experts, shape[0])

    def layer(self, index: int) -> None:
        s, kind = self.sizes, self.architecture
        self.prefix, self.more_bits = f"blk.{index}.", index % 2 == 0
        self.norm("attn_norm", s.hidden)
        if kind == "deepseek2":
            self.latent_attention()
        elif kind == "qwen3next" and index % 2 == 0:
            self.delta_net()
        else:
            self.attention()
        after = kind in ("gpt-oss", "qwen3next")
        self.norm("post_attention_norm" if after else "ffn_norm", s.hidden)
        if kind in ("llama", "qwen3") or (kind == "deepseek2" and index == 0):
            self.feed_forward("")
            return
        self.floats("ffn_gate_inp.weight", s.experts, s.hidden, spread=s.hidden**-0.5)
        self.feed_forward("_exps", s.experts)
        if kind in ("deepseek2", "qwen3next"):
            self.feed_forward("_shexp")
        if kind == "qwen3next":
            self.floats("ffn_gate_inp_shexp.weight", s.hidden)
        if kind in ("gpt-oss", "deepseek2"):
            self.floats("ffn_gate_inp.bias" if kind == "gpt-oss" else "exp_probs_b.bias", s.experts)

    def settings(self) -> dict[str, Any]:
        s = self.sizes
        common = {
            "block_count": s.layers,
            "context_length": 32768,
            "embedding_length": s.hidden,
            "feed_forward_length": s.inner,
            "attention.head_count": s.heads,
            "attention.head_count_kv": s.kv_heads,
            "attention.key_length": s.head,
            "attention.value_length": s.head,
            "attention.layer_norm_rms_epsilon": 1e-6,
        }
        if self.architecture in ("llama", "qwen3"):
            return common
        experts = {
            "expert_count": s.experts,
            "expert_used_count": s.slots,
            "expert_feed_forward_length": s.inner,
        }
        yarn = {
            "rope.scaling.type": "yarn",
            "rope.scaling.factor": 8.0,
            "rope.scaling.original_context_length": 4096,
        }
        own: dict[str, dict[str, Any]] = {
            "granitemoe": {"logit_scale": 0.5, "residual_scale": 0.7, "embedding_scale": 1.5},
            "gpt-oss": yarn | {"attention.sliding_window": 32},
            "deepseek2": yarn
            | {
                "leading_dense_block_count": 1,
                "attention.head_count_kv": 1,
                "attention.q_lora_rank": s.hidden,
                "attention.kv_lora_rank": 256,
                "attention.key_length": 256 + 32,
                "attention.value_length": 256,
                "attention.key_length_mla": s.head + 32,
                "attention.value_length_mla": s.head,
                "rope.dimension_count": 32,
                "expert_shared_count": 1,
                "expert_gating_func": 2,  # Sigmoid.
                "expert_weights_norm": True,
                "expert_weights_scale": 2.5,
                "expert_group_count": 4,
                "expert_group_used_count": 2,
            },
            "qwen3next": {
                "full_attention_interval": 2,
                "rope.dimension_count": 16,
                "ssm.conv_kernel": 4,
                "ssm.state_size": s.head,
                "ssm.group_count": s.kv_heads,
                "ssm.time_step_rank": s.heads,
                "ssm.inner_size": s.heads * s.head,
            },
        }
        return common | experts | own.get(self.architecture, {})

    def write(self) -> None:
        s = self.sizes
        self.set(self.settings())
        tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        spare = s.vocabulary - len(tokens)
        self.file.add_tokenizer_model("llama")
        self.file.add_token_list(tokens + [f"<spare{i}>" for i in range(spare)])
        self.file.add_token_types([2, 3, 3] + [6] * 256 + [1] * spare)
        self.matrix("token_embd", s.vocabulary, s.hidden)
        self.norm("output_norm", s.hidden)
        self.matrix("output", s.vocabulary, s.hidden)
        if self.architecture == "llama":
            self.floats("rope_freqs.weight", s.head // 2, mean=2)
        for index in range(s.layers):
            self.layer(index)
        finish(self.file)


def finish(file: Any) -> None:
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def small_model(architecture: str, quantized: bool) -> Path:
    return made_once(
        f"random-{architecture}-{'Q4_K_M' if quantized else 'f32'}",
        lambda path: RandomModel(path, architecture, Sizes(), quantized).write(),
    )


def qwen3_layers(quantization: str) -> Path:
    name = "qwen3-30b-4-layers"
    source = made_once(
        f"{name}-Q4_K_M",
        lambda path: RandomModel(path, "qwen3moe", QWEN3_30B, quantized=True).write(),
    )
    return _converted(source, name, quantization)
